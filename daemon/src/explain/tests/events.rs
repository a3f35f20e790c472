use k8s_openapi::api::core::v1::Event;
use serde_json::{Value, json};

use crate::explain::{render, report::Report, text::Terminal};

/// As the first release stored it. Every later release must open it: never edit it.
pub const VERSION_1: &str = include_str!("../timeline-v1.json");

pub const PLAIN: Terminal = Terminal {
    width: 80,
    colour: false,
};

pub fn event(uid: &str, reason: &str, container: &str, note: &str, annotations: Value) -> Event {
    let path = (!container.is_empty()).then(|| format!("spec.containers{{{container}}}"));
    let event = json!({
        "metadata": {"namespace": "shop", "annotations": annotations},
        "involvedObject": {"name": "web-0", "uid": uid, "fieldPath": path},
        "type": "Warning", "reason": reason, "message": note,
    });
    serde_json::from_value(event).unwrap()
}

pub fn summary(uid: &str, timeline: &str) -> Event {
    let annotations = json!({
        "exitwatch.io/timeline": timeline,
        "exitwatch.io/workload": "statefulset/web",
    });
    event(uid, "ShutdownSummary", "", "It stopped.", annotations)
}

pub fn draw(events: Vec<Event>) -> String {
    render::all(&Report::gather(events), PLAIN)
}

/// The first release's timeline, to be edited.
pub fn version_1() -> Value {
    serde_json::from_str(VERSION_1).unwrap()
}

pub fn draw_timeline(timeline: &Value) -> String {
    draw(vec![summary("u1", &timeline.to_string())])
}
