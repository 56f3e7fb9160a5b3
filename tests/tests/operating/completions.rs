//! `weir completions`.

use std::process::Command;

use weir_tests::{Weir, succeed};

#[test]
fn bash_loads_the_script_and_completes_with_it() {
    let script = r#"
        source <("$0" completions bash)
        function=$(complete -p weir | sed 's/.*-F \([^ ]*\).*/\1/')
        COMP_WORDS=(weir "$@") COMP_CWORD=$#
        "$function" weir "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo -n "${COMPREPLY[*]}"
    "#;
    for (typed, offered) in [
        ("compl", "completions"),
        ("run --met", "--metrics"),
        ("exec --log-format j", "json"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", script]).arg(Weir::binary());
        assert_eq!(succeed(bash.args(typed.split(' '))), offered);
    }
}

#[test]
fn a_closed_pipe_is_no_failure_but_a_full_disk_is() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let mut weir = Command::new(Weir::binary());
        weir.args(["completions", shell]);
        assert!(succeed(&mut weir).contains("log-format"), "{shell}");

        let (_, closed) = std::io::pipe().unwrap();
        let output = weir.stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty());

        let full = std::fs::File::options().write(true).open("/dev/full");
        let output = weir.stdout(full.unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
    }
}
