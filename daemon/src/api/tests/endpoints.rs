use std::sync::Arc;

use serde_json::{Value, json};

use super::server::{Call, connect, errors, new_metrics};
use crate::{api::endpoints::without_other_endpoints, model::PodRef};

/// Asks about Service `web` for pod `own`, and has `answer` reply. Also counts forbidden lists.
async fn starved(answer: impl FnOnce(Call)) -> (Option<Vec<Arc<str>>>, u64) {
    let (client, mut server) = connect();
    let metrics = new_metrics();
    let pod = PodRef {
        uid: "own".into(),
        ..PodRef::default()
    };
    let asking = without_other_endpoints(&client, &pod, vec!["web".into()], &metrics);
    let answering = async {
        let call = server.next().await;
        let selector = call.query("labelSelector");
        assert_eq!(selector.as_deref(), Some("kubernetes.io/service-name=web"));
        answer(call);
    };
    let (starved, ()) = tokio::join!(asking, answering);
    (starved, errors(&metrics, "list_endpoint_slices", "denied"))
}

fn endpoint(uid: &str, ready: Value) -> Value {
    json!({"targetRef": {"uid": uid}, "conditions": {"ready": ready}})
}

#[tokio::test(start_paused = true)]
async fn only_another_pods_ready_endpoint_counts() {
    for (endpoints, is_starved) in [
        (json!(null), true),
        (json!([endpoint("own", json!(true))]), true),
        (json!([endpoint("other", json!(false))]), true),
        (json!([endpoint("other", json!(true))]), false),
        (json!([endpoint("other", json!(null))]), false),
        (json!([{"addresses": ["10.0.0.1"]}]), false),
    ] {
        let slices = json!({"items": [{}, {"endpoints": endpoints}]});
        let (starved, _) = starved(|call| call.reply(200, slices)).await;
        let expected = Vec::from_iter(is_starved.then(|| "web".into()));
        assert_eq!(starved, Some(expected), "{endpoints}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_that_fails_is_no_answer() {
    assert_eq!(starved(|call| call.refuse(403)).await, (None, 1));
    assert_eq!(starved(Call::disconnect).await, (None, 0));
    let nonsense = |call: Call| call.reply(200, json!({"items": 7}));
    assert_eq!(starved(nonsense).await, (None, 0));
}
