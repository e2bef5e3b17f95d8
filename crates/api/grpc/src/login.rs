//! A browser's login: it exchanges a name and a password for a cookie, which scripts cannot read.

use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use http::header::{CACHE_CONTROL, COOKIE, SET_COOKIE};
use http::{HeaderMap, StatusCode};
use leat_app::{Access, Caller, TOKEN_LIFETIME};

use crate::json;
use crate::routes::Routes;

pub const LOG_IN_PATH: &str = "/login";
/// Browsers take a cookie with this prefix only over TLS, and only from the host that it is for.
const COOKIE_START: &str = "__Host-leat=";

pub fn add_routes(routes: &mut Routes, access: &Access) {
    routes.http(
        Router::new()
            .route("/login", post(log_in))
            .route("/logout", post(async || set_cookie("", Duration::ZERO)))
            .with_state(access.clone()),
    );
}

/// The token in the request's cookie. Other cookies of the same host may hold any bytes.
pub fn token(headers: &HeaderMap) -> Option<&str> {
    let mut cookies =
        headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    cookies.find_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE_START))
}

/// The guard has checked the password.
async fn log_in(State(access): State<Access>, Extension(caller): Extension<Caller>) -> Response {
    match access.issue_token(&caller, SystemTime::now()) {
        Ok(token) => set_cookie(&token, TOKEN_LIFETIME),
        Err(error) => json::refusal(error.into()),
    }
}

fn set_cookie(token: &str, lifetime: Duration) -> Response {
    let seconds = lifetime.as_secs();
    let cookie =
        format!("{COOKIE_START}{token}; Max-Age={seconds}; Path=/; Secure; HttpOnly; SameSite=Strict");
    (StatusCode::NO_CONTENT, [(SET_COOKIE, cookie.as_str()), (CACHE_CONTROL, "no-store")]).into_response()
}
