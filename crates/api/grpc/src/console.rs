//! The console's files, which `cargo xtask console build` generates from `console/src`.

use axum::Router;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
};

use crate::routes::Routes;

/// The page may load its own files and call its own server. Nothing may frame it, and no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! bundled {
    ($name:literal, $content_type:literal) => {
        ($name, $content_type, include_bytes!(concat!("../../../../console/bundle/", $name)))
    };
}

const FILES: &[(&str, &str, &[u8])] = &[
    bundled!("index.html", "text/html; charset=utf-8"),
    bundled!("main.js", "text/javascript; charset=utf-8"),
    bundled!("main.css", "text/css; charset=utf-8"),
    bundled!("icon.svg", "image/svg+xml"),
    bundled!("licenses.txt", "text/plain; charset=utf-8"),
];

pub fn add_routes(routes: &mut Routes) {
    routes.http(
        Router::new()
            .route("/", get(async || file("index.html")))
            .route("/console/{name}", get(async |Path(name): Path<String>| file(&name))),
    );
}

pub fn has_path(path: &str) -> bool {
    path == "/" || path.starts_with("/console/")
}

fn file(name: &str) -> Response {
    let Some(&(_, content_type, content)) = FILES.iter().find(|(known, ..)| *known == name) else {
        return (StatusCode::NOT_FOUND, "the console has no such file\n").into_response();
    };
    let headers = [
        (CONTENT_TYPE, content_type),
        // A page from before an upgrade must not meet a script from after it.
        (CACHE_CONTROL, "no-cache"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_FRAME_OPTIONS, "DENY"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
    ];
    let isolation =
        [("cross-origin-opener-policy", "same-origin"), ("cross-origin-resource-policy", "same-origin")];
    (headers, isolation, content).into_response()
}
