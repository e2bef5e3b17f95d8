//! The cookie that a browser gets for a password.

use super::*;
use crate::harness::on_both_stores;

on_both_stores!(a_cookie_holds_on_every_node_and_ends_with_the_password);

const GET_CALLER: &str = "POST /leat.v1.LeatService/GetCaller";

async fn with_cookie(leat: &Secured, request: &str, cookie: &str, json: &str) -> (u16, String) {
    let headers =
        format!("host: leat.example\r\ncookie: other=é; {cookie}\r\ncontent-type: application/json");
    exchange(leat.authority.connect(leat.server.address()).await, request, &headers, json).await
}

async fn a_cookie_holds_on_every_node_and_ends_with_the_password(store: &Store) {
    let leat = Secured::start(store, &[]).await;
    let second = Secured::second_node(store).await;
    let other = second.as_ref().unwrap_or(&leat);
    leat.add_user("ann", &[]).await;

    let (status, refusal) = leat.http("POST /login", Some(&basic("ann", "wrong")), "").await;
    assert_eq!(status, 401);
    assert!(!refusal.contains("set-cookie") && !refusal.contains("www-authenticate"), "{refusal}");

    let (_, answer) = leat.http("POST /login", Some(&basic("ann", &password("ann"))), "").await;
    let set = answer.lines().find_map(|line| line.strip_prefix("set-cookie: ")).expect(&answer);
    let (cookie, attributes) = set.split_once("; ").unwrap();
    assert_eq!(attributes, "Max-Age=43200; Path=/; Secure; HttpOnly; SameSite=Strict");

    let (status, caller) = with_cookie(other, GET_CALLER, cookie, "").await;
    assert!(status == 200 && caller.contains(r#""name":"ann""#), "{caller}");
    assert_eq!(with_cookie(other, "POST /leat.v1.LeatService/ListUsers", cookie, "").await.0, 403);
    for elsewhere in ["POST /login", "GET /v2/indexes"] {
        assert_eq!(with_cookie(other, elsewhere, cookie, "").await.0, 401, "{elsewhere}");
    }
    let as_admin = cookie.replace("616e6e.", "61646d696e.");
    assert_eq!(with_cookie(other, GET_CALLER, &as_admin, "").await.0, 401);

    let change = format!(r#"{{"name": "ann", "password": "new", "currentPassword": "{}"}}"#, password("ann"));
    assert_eq!(with_cookie(other, "POST /leat.v1.LeatService/SetPassword", cookie, &change).await.0, 200);
    assert_eq!(with_cookie(other, GET_CALLER, cookie, "").await.0, 401);
}
