//! The manual's grants give what they say, and nothing else.

use leat_testkit::Cluster;

use super::*;
use crate::harness::run;

async fn session_of(cluster: &Cluster, role: &str) -> Session {
    let mut session = Session::open(&cluster.url()).await;
    session.run(&format!("SET SESSION AUTHORIZATION {role}")).await;
    session
}

#[test]
fn a_writer_can_only_append_and_an_analyst_can_only_read() {
    run(async {
        let cluster = Cluster::create(&[]).unwrap();
        let mut server = Server::start_with(&cluster.url(), &[]).await;
        cluster.psql("CREATE ROLE shop; CREATE SCHEMA own AUTHORIZATION shop").unwrap();
        let mut shop = session_of(&cluster, "shop").await;
        shop.refused("SELECT leat.append('s', 'T', '1')", "permission denied").await;
        for grants in ["TO shop", "TO analyst"] {
            cluster.psql(documented(grants)).unwrap();
        }

        // Nothing of the caller's own may run with Leat's rights.
        let own_objects = "
            CREATE FUNCTION own.gen_random_uuid() RETURNS uuid LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran'; END $$;
            CREATE TYPE own.payload AS (n int);
            SET search_path = own, pg_catalog";
        shop.run(own_objects).await;
        shop.append(&["s"]).await;
        shop.refused("SELECT leat.append('s', 'T', ROW(1)::own.payload)", "pass json").await;
        for table in ["staged", "log", "streams", "events", "groups"] {
            shop.refused(&format!("SELECT FROM leat.{table}"), "permission denied").await;
        }
        for call in ["read_staged(0, 9, 9, 9)", "remove_staged('{1}')", "position_at(now())"] {
            shop.refused(&format!("SELECT leat.{call}"), "permission denied").await;
        }

        let mut analyst = session_of(&cluster, "analyst").await;
        eventually("the event is moved", async || !read_all(&server.client()).await.is_empty()).await;
        for query in ["data_json ->>", "position_at(now()", "FROM leat.group_progress"] {
            analyst.run(documented(query)).await;
        }
        analyst.run("SELECT * FROM leat.all_events, leat.index_progress").await;
        analyst.refused("SELECT FROM leat.log", "permission denied").await;
        analyst.refused("SELECT leat.append('s', 'T', '1')", "permission denied").await;

        // As after `pg_restore --no-privileges`.
        cluster.psql("UPDATE pg_proc SET proacl = NULL WHERE proname = 'append'").unwrap();
        server.restart().await;
        analyst.refused("SELECT leat.append('s', 'T', '1')", "permission denied").await;
    });
}
