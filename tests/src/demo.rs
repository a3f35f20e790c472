//! From a rollout that loses requests to one that loses none. Then the same two shutdowns without
//! exitwatch and with it.

use std::time::Duration;

use crate::harness::*;
use crate::trial::{self, Loss, lingering, spoken};

struct Outcome {
    deletion: Duration,
    eviction: Loss,
}

/// How late the load balancer hears of a change.
const LAG: Duration = Duration::from_secs(4);
const MOST_PATCHES: usize = 2;

pub fn run() {
    println!("1. Stop losing requests in rollouts\n");
    find_fix_and_prove(&Lease::exclusive(json!({})));
    println!("\n2. Take a dead pod out of its Services\n");
    before_and_after();
}

fn find_fix_and_prove(_turn: &Lease) {
    let shop = Namespace::new("shop");
    let show = |args: &[&str]| {
        let output = shop.exitwatch(args);
        println!(
            "\n$ exitwatch {} -n shop\n{}{}",
            args.join(" "),
            output.out,
            output.err
        );
        output
    };
    println!(
        "Two nginx pods serve 100 requests a second, behind a load balancer that is 4 s slow."
    );
    let web = shop.deploy(&pod("web").with(nginx()).service(8080).grace(30));
    for patches in 0..=MOST_PATCHES {
        println!("$ kubectl rollout restart {} -n shop", web.target);
        let attempts = web.restart_under_traffic(LAG);
        println!(
            "  The client lost {} of {} requests.",
            attempts.lost(),
            attempts.0.len()
        );
        if attempts.lost() == 0 {
            break;
        }
        assert!(patches < MOST_PATCHES, "the patches did not end the losses");
        show(&["report"]);
        let patch = show(&["suggest", &web.target]).out;
        println!(
            "$ kubectl patch {} -n shop --patch-file patch.yaml",
            web.target
        );
        web.patch(&patch);
    }
    let gate = show(&["report", "--fail-on", "lost"]);
    assert_eq!(gate.code, Some(0), "the gate did not pass");
}

fn before_and_after() {
    println!("Each pod has an app that exits on SIGTERM, and a sidecar that lingers for 30 s.");
    println!("\nStock Kubernetes");
    let stock = both(&Lease::stock_exclusive());
    println!("\nWith exitwatch: helm install exitwatch charts/exitwatch");
    let ours = both(&Lease::exclusive(json!({})));

    let row = |label: &str, figure: fn(&Outcome) -> String| {
        println!("{label:<50}{:>10}{:>12}", figure(&stock), figure(&ours));
    };
    println!("\n{:<50}{:>10}{:>12}", "", "stock", "exitwatch");
    row("Deleted: from the app's exit to serving=false", |outcome| {
        spoken(outcome.deletion)
    });
    row("Evicted: from the app's exit to serving=false", |outcome| {
        spoken(outcome.eviction.still_serving)
    });
    row("Evicted: requests lost", |outcome| {
        outcome.eviction.requests.to_string()
    });
}

fn both(node: &Lease) -> Outcome {
    println!("  Deleting a pod whose readiness probe is HTTP, every 5 s, 3 failures...");
    let web = node.start(lingering(
        "web",
        app().http_readiness(8080).on_stop("sleep:300,exit:0"),
    ));
    web.delete();
    let deletion = trial::exit_to_not_serving(&web);
    println!(
        "    its endpoint was serving for {} after the app's exit",
        spoken(deletion)
    );
    if web.state().withdrawal().is_some() {
        println!("    Event: {}", web.wait_event("EndpointWithdrawn").note);
    }
    web.signal("side", Signal::KILL);
    web.wait_gone();

    println!("  Evicting one of two pods with no probe, at 50 requests a second (takes 50 s)...");
    let eviction = trial::eviction(node, &[lingering("shop", app())], DiskPressure::soft).remove(0);
    match eviction.requests {
        0 => println!("    the client lost no request"),
        1 => println!("    the client lost one request"),
        lost => println!(
            "    the client lost {lost} requests, over {}",
            spoken(eviction.span)
        ),
    }
    Outcome { deletion, eviction }
}
