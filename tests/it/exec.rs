//! The commands and writes that wireward itself carries out, for the script engine and for Kimi Code.

use rustix::process::Signal;

use crate::support::*;

macro_rules! where_wireward_runs_the_tools {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn script() {
                super::$name(super::Engine::Script)
            }

            #[test]
            #[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
            fn kimi_code() {
                super::$name(super::Engine::KimiCode)
            }
        }
    )+};
}

where_wireward_runs_the_tools!(
    a_server_outlives_its_command_and_ends_with_the_session,
    a_write_that_fails_leaves_the_old_file,
    a_command_that_kills_its_own_group_or_its_supervisor_ends,
);

#[cfg(target_os = "linux")]
where_wireward_runs_the_tools!(not_even_a_detached_process_survives_a_cancel_or_a_kill);

#[cfg(target_os = "linux")]
fn not_even_a_detached_process_survives_a_cancel_or_a_kill(engine: Engine) {
    let stubborn = "!(setsid sh -c 'trap \"\" TERM; touch began; sleep 311' &); trap 'touch cleaned' TERM; sleep 312";
    for is_killed in [false, true] {
        let world = World::new(engine, json!([]));
        let mut daemon = world.daemon(&["--yolo"]);
        let prompt = daemon.begin_prompt(stubborn);
        wait_until("both run", || {
            world.has("began") && world.processes().contains(&"sleep 312".into())
        });
        if is_killed {
            daemon.signal(Signal::KILL);
            world.wait_until_none_runs("");
        } else {
            daemon.begin("cancel", json!({}));
            daemon.finish(&prompt).ends("cancelled");
            assert!(!world.processes().concat().contains("sleep 31"));
            assert!(world.has("cleaned"));
        }
    }
}

fn a_server_outlives_its_command_and_ends_with_the_session(engine: Engine) {
    let server = "(until test -e go; do sleep 0.05; done; echo late; touch served; sleep 313) &";
    let world = World::new(engine, json!([[shell(server), shell("touch go")]]));
    let mut daemon = world.daemon(&["--yolo"]);
    daemon.prompt("[[0]]").ends("finished");
    wait_until("the server has printed", || world.has("served"));
    daemon.close().exits(0);
    assert_eq!(world.processes(), [""; 0]);
}

fn a_write_that_fails_leaves_the_old_file(engine: Engine) {
    let append = |path| {
        call(
            "WriteFile",
            json!({"path": path, "content": "x".repeat(9000), "mode": "append"}),
        )
    };
    let world = World::new(
        engine,
        json!([[append("data/plain"), append("data/linked")]]),
    );
    let old = "old\n".repeat(1 << 19);
    world.write("data/plain", &old);
    std::fs::hard_link(world.write("data/linked", &old), world.path("twin")).unwrap();
    // The shell counts this limit in blocks of 512 bytes.
    let limited = format!("ulimit -f {}; exec \"$0\" --yolo", old.len() / 512 + 1);
    let mut daemon = Daemon::start(world.command("sh").args(["-c", &limited, WIREWARD]));
    let turn = daemon.prompt("[[0]]").ends("finished");
    for (result, name) in turn.results().iter().zip(["data/plain", "data/linked"]) {
        assert_has(&result["message"], "File too large");
        assert!(world.read(name) == old);
    }
    assert_eq!(world.path("data").read_dir().unwrap().count(), 2);
}

fn a_command_that_kills_its_own_group_or_its_supervisor_ends(engine: Engine) {
    let world = World::new(
        engine,
        json!([[
            shell("sleep 314 & kill 0"),
            shell("kill -KILL $PPID; sleep 315"),
            shell("touch after")
        ]]),
    );
    let mut daemon = world.daemon(&["--yolo"]);
    let turn = daemon.prompt("[[0]]").ends("finished");
    assert_eq!(
        turn.results()
            .iter()
            .map(|result| &result["is_error"])
            .collect::<Vec<_>>(),
        [true, true, false]
    );
    world.wait_until_none_runs("sleep 31");
}
