//! What the command line says to a mistake.

use std::process::Command;

/// The exit code, and all that was printed.
fn exitwatch(args: &[&str], variables: &[(&str, &str)]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_exitwatch"));
    let output = command
        .args(args)
        .env_clear()
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn each_mistake_is_named_with_its_fix() {
    for (args, phrases) in [
        ("run --node-nam a", &["'--node-nam'", "--node-name"][..]),
        (
            "run --mode watch",
            &["'watch'", "--mode", "enforce, observe"],
        ),
        (
            "run --trigger-probe maybe",
            &["'maybe'", "--trigger-probe", "true, false"],
        ),
        ("run --port 70000", &["'70000'", "--port", "65535"]),
        (
            "run --exclude-namespaces a,b;c",
            &["'b;c'", "--exclude-namespaces", "letters, digits"],
        ),
        (
            "run",
            &[
                "node's name is not set",
                "--node-name",
                "EXITWATCH_NODE_NAME",
            ],
        ),
        (
            "run --node-name a --catalog /no/such",
            &["--catalog", "/no/such", "No such file"],
        ),
        (
            "run --node-name a --kubeconfig /no/such",
            &["/no/such", "--kubeconfig"],
        ),
        (
            "explain web --kubeconfig /no/such",
            &["/no/such", "--kubeconfig"],
        ),
        ("explain web", &["cannot load a kubeconfig", "/no/such"]),
        (
            "run --node-name a",
            &["how to reach the API server", "--kubeconfig"],
        ),
    ] {
        let (code, said) = exitwatch(&Vec::from_iter(args.split(' ')), &[("HOME", "/no/such")]);
        assert!(matches!(code, Some(1 | 2)), "{args}: {code:?}");
        assert!(
            phrases.iter().all(|phrase| said.contains(phrase)),
            "{args}: {said}"
        );
    }
}

#[test]
fn a_bad_variable_is_refused_as_its_flag_is() {
    let (code, said) = exitwatch(&["run"], &[("EXITWATCH_LOG_FORMAT", "xml")]);
    assert!(
        code == Some(2) && said.contains("'xml'") && said.contains("text, json"),
        "{said}"
    );
}

#[test]
fn the_version_and_completions_are_printed() {
    let version = format!("exitwatch {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(exitwatch(&["--version"], &[]), (Some(0), version));
    for shell in ["bash", "zsh", "fish"] {
        let (code, script) = exitwatch(&["completions", shell], &[]);
        assert!(code == Some(0) && script.contains("node-name"), "{shell}");
    }
}
