//! Questions at a limit. Every connection to [`HOST`] ends at a proxy of the test's own, on loopback.

use super::session::*;
use super::*;

const HOST: &str = "192.0.2.10";
const LOOK_ALIKE: &str = "192.0.2.100";

with_bubblewrap!(
    a_host_is_asked_about_once_and_a_yes_lasts_as_long_as_it_says,
    a_request_lifts_the_limit_that_the_hint_names,
    a_command_may_load_a_secret_that_the_model_never_sees,
    a_port_and_a_line_outside_are_granted_for_the_next_command,
    a_running_session_takes_up_what_is_trusted,
);

fn fetching(world: &World, hosts: &[&str]) -> &'static str {
    world.write(
        "fetch.sh",
        &String::from_iter(
            hosts
                .iter()
                .map(|host| format!("curl -fsS http://{host}/\n")),
        ),
    );
    "sh fetch.sh"
}

fn a_host_is_asked_about_once_and_a_yes_lasts_as_long_as_it_says(engine: Engine) {
    let world = asking_desk(engine);
    let line = fetching(&world, &[HOST, HOST]);
    let mut session = Session::start(&world, &["--yolo"], "reject");
    assert_has(
        session.fails(line),
        "which the user has not approved. not now",
    );
    assert_eq!(session.asked.len(), 1);
    assert_eq!(
        session.asked[0]["description"],
        format!("Let the agent connect to {HOST}")
    );
    assert_has(&session.asked[0]["display"], "For the command: sh fetch.sh");
    for (answer, questions) in [("approve", 2), ("approve_for_session", 3), ("reject", 3)] {
        session.answer = answer;
        assert_has(session.works(line), "servedserved");
        assert_eq!(session.asked.len(), questions, "{answer}");
    }
    session.fails(fetching(&world, &[LOOK_ALIKE]));
    session.daemon.close().exits(0);

    let stats = world.run(&["log", "stats", "--json"]).json();
    assert_eq!(
        [
            &stats["answered_by_person"],
            &stats["refused_by_sandbox"],
            &stats["rejected"]
        ],
        [4, 2, 0]
    );
    let shown = world.run(&["log", "show"]).stdout;
    assert_has(&shown, &format!("may not connect to {HOST}"));
    assert_has(&shown, &format!("may connect to {HOST}, for the session"));
    assert_has(
        Session::start(&world, &["--continue"], "reject").works(&format!("curl -sS http://{HOST}")),
        "served",
    );
}

fn a_request_lifts_the_limit_that_the_hint_names(engine: Engine) {
    let world = asking_desk(engine);
    world.sh("mkdir -p ~/data/exports ~/data/other");
    world.write("export.sh", "touch ~/data/exports/report");
    let mut session = Session::start(&world, &[], "reject");
    let request = request_in(&session.fails("sh export.sh")) + " --why 'line one\n\x1b[2Jline two'";
    assert_has(session.fails(&request), "not now");
    let shown = session.asked[0]["display"].to_string();
    assert_has(&shown, "For the command: sh export.sh");
    assert_has(
        &shown,
        r"The model's own words: line one\\n\\u{1b}[2Jline two",
    );
    session.answer = "approve";
    session.works(&request);
    session.works("sh export.sh");
    session.fails("sh export.sh");
    session.answer = "approve_for_session";
    session.works(&request);
    session.works(&request);
    session.fails("sh -c 'cd; touch data/other/report'");
    session.fails("sh -c 'cd; touch data/report'");
    assert_eq!(session.asked.len(), 3);
    if engine != Engine::Script {
        let (said, _) = session.call(call(
            "WriteFile",
            json!({"path": world.path("../home/data/exports/by-tool"), "content": "a"}),
        ));
        assert!(world.has("../home/data/exports/by-tool"), "{said}");
    }
    session.works(&request_in(
        &Session::start(&world, &[], "reject").fails("sh -c 'cd; echo a > note'"),
    ));
    session.works("sh -c 'cd; echo a > note'");
    assert_eq!(world.read("../home/note"), "a\n");
}

fn a_command_may_load_a_secret_that_the_model_never_sees(engine: Engine) {
    let world = asking_desk(engine);
    world.write(".env", "API_KEY=quince-4711-quince");
    world.write(
        "test.sh",
        "eval $(cat .env 2>/dev/null); echo using $API_KEY; test -n \"$API_KEY\"",
    );
    let mut session = Session::start(&world, &[], "approve_for_session");
    let request = request_in(&session.fails("sh test.sh"));
    assert_eq!(request_in(&session.fails(". ./.env")), request);
    session.works(&request);
    assert_has(session.works("sh test.sh"), "using [REDACTED]");
    session.works(". ./.env && test -n \"$API_KEY\"");
    session.fails("sh -c 'echo > .e''nv'");
    if engine != Engine::Script {
        assert!(!session.call(call("ReadFile", json!({"path": ".env"}))).1);
    }
    assert_eq!(session.asked.len(), 1);
    assert!(
        !std::fs::read_to_string(world.log_path())
            .unwrap()
            .contains("quince")
    );
}

fn a_port_and_a_line_outside_are_granted_for_the_next_command(engine: Engine) {
    let world = asking_desk(engine);
    let mut session = Session::start(&world, &[], "approve");
    let line = format!("curl -sS 127.0.0.1:{}", web_server());
    let request = request_in(&session.fails(&line));
    session.works(&request);
    assert_has(session.works(&line), "served");
    let outside = "test -z \"$WIREWARD_SANDBOX\"";
    session.works(&format!("wireward request outside '{outside}'"));
    session.works(outside);
    session.fails(outside);
    session.fails(&line);
    session.answer = "approve_for_session";
    session.works(&format!("wireward request outside '{outside}'"));
    session.fails(&format!("{outside} && true"));
    session.fails(&format!("mkdir a && cd a && {outside}"));
    session.works(outside);
    assert_eq!(session.asked.len(), 3);
}

fn a_running_session_takes_up_what_is_trusted(engine: Engine) {
    let world = desk(engine);
    world.write("../wireward/config.toml", "");
    world.write(".kimi/config.toml", AUTO);
    let mut session = Session::start(&world, &[], "reject");
    assert_has(
        session.daemon.prompt("hello").fails(-32000),
        "wireward trust",
    );
    world.run(&["trust"]).exits(0);
    session.works("test -n \"$WIREWARD_SANDBOX\"");
    let stop = hook("Stop", "touch stopped", "");
    world.configure(&format!("{AUTO}sandbox.write = '~/new'\napprovals.rules = [{{ read = 'list', action = 'deny' }}]\n{stop}"));
    world.write("list", "");
    world.write("job.sh", "touch ~/new/a && ! cat list");
    session.works("sh job.sh");
    wait_until("the new hook has run", || world.has("stopped"));
    assert_eq!(world.logged("config_changed").len(), 2);
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn a_late_yes_is_kept_for_the_retry_and_a_cancel_grants_nothing() {
    let world = asking_desk(Engine::Script);
    let mut session = Session::start(&world, &[], "reject");
    world.write(
        "gives-up.sh",
        &format!(
            "curl -s http://{HOST} & curl -s http://{LOOK_ALIKE} & \
        until [ -e go ]; do sleep 0.05; done; pkill curl"
        ),
    );
    let id = session.daemon.begin_prompt("!sh gives-up.sh");
    let questions = [(); 2].map(|()| session.daemon.until("ApprovalRequest"));
    world.write("go", "");
    assert_has(
        session.daemon.finish_with(&id, |_| None).results()[0],
        "Run it again",
    );
    let [first, second] = if questions[0].to_string().contains(LOOK_ALIKE) {
        [1, 0]
    } else {
        [0, 1]
    }
    .map(|at| &questions[at]);
    session
        .daemon
        .respond(first, approval(first, "approve", ""));
    session.daemon.until("ApprovalResponse");
    session.daemon.call("cancel", json!({}));
    session
        .daemon
        .respond(second, approval(second, "approve_for_session", ""));
    session.works("true");
    assert_has(session.works(fetching(&world, &[HOST])), "served");
    assert!(session.asked.is_empty());
    session.fails(fetching(&world, &[LOOK_ALIKE]));
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn a_link_that_is_swapped_in_opens_nothing() {
    let world = asking_desk(Engine::Script);
    world.sh("mkdir ~/exports ~/private; ln -s ~/exports out");
    world.write("job.sh", "touch out/a ~/exports/a ~/private/a ~/new/a");
    let mut session = Session::start(&world, &[], "reject");
    for (path, swap, shown) in [
        ("out", "ln -sfn ~/private out", "home/exports"),
        ("~/new", "ln -s ~/private ~/new", "home/new"),
    ] {
        session
            .daemon
            .prompt_with(&format!("!wireward request write {path}"), |request| {
                assert_has(&request["params"]["payload"]["description"], shown);
                world.sh(swap);
                Some(approval(request, "approve_for_session", ""))
            });
    }
    session.fails("sh job.sh");
    assert!(world.has("../home/exports/a"));
    world.sh("mv ~/exports ~/old; ln -s ~/private ~/exports");
    session.fails("sh job.sh");
    assert!(!world.has("../home/private/a"));
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn some_things_are_never_granted() {
    let world = asking_desk(Engine::Script);
    world.sh(
        "git init -q; git init -q ~/work/other; echo 1 | tee customers.csv ~/work/other/.env; \
        mkdir ~/.aws deploy; ln -s ../../wireward state",
    );
    world.configure(
        "approvals.rules = [{ read = 'customers.csv', action = 'deny' }, { write = \
        'deploy/', action = 'ask' }, { command = 'reboot', action = 'deny' }]",
    );
    let mut session = Session::start(&world, &[], "approve_for_session");
    for (what, cause) in [
        ("read customers.csv", "`deny` rule"),
        ("outside reboot", "Denied by the rule"),
        ("read state/trust", "wireward's state"),
        ("read ../../kimi-cli/config.toml", "Kimi's credentials"),
        ("write .kimi/hooks", "decides what"),
        ("write .git/hooks", "decides what"),
        ("write ~/work/other/.git", "decides what"),
        ("write ~/.gitconfig", "decides what"),
        ("write ~/.config", "too much"),
        ("read ~", "too much"),
        ("read ~/.aws", "one file"),
        ("write /proc/sys", "kernel"),
        ("port 80 && true", "stand alone"),
    ] {
        assert_has(session.fails(&format!("wireward request {what}")), cause);
    }
    assert!(session.asked.is_empty());
    session.works("wireward request write ~/work");
    world.write(
        "job.sh",
        "cd ~/work/other; touch a && ! cat .env && ! touch .git/hooks/pre-commit",
    );
    session.works("sh job.sh");
    // What a rule asks about is granted only once, whatever the answer.
    world.write("job.sh", "touch deploy/a");
    let request = request_in(&session.fails("sh job.sh"));
    session.works(&request);
    session.works("sh job.sh");
    session.fails("sh job.sh");
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn only_a_person_says_yes_and_only_where_the_config_asks() {
    let approving = hook(
        "PermissionRequest",
        r#"echo '{"hookSpecificOutput": {"decision": {"behavior": "allow"}}}'"#,
        "",
    );
    let rule = |action| format!("approvals.rules = [{{ host = '{HOST}', action = '{action}' }}]");
    for (config, flags, answer, questions, is_reached) in [
        (
            format!("approvals.on_unreachable = 'approve'\n{approving}"),
            &["--yolo"][..],
            "reject",
            1,
            false,
        ),
        (String::new(), &["--sandbox"], "approve", 0, false),
        ("sandbox.ask = false".into(), &[], "approve", 0, false),
        (
            "sandbox.ask = true".into(),
            &["--sandbox"],
            "approve",
            1,
            true,
        ),
        (rule("deny"), &[], "approve", 0, false),
        (rule("allow"), &["--sandbox"], "reject", 0, true),
        (
            format!("sandbox.hosts = '*'\n{}", rule("ask")),
            &["--sandbox"],
            "reject",
            1,
            false,
        ),
    ] {
        let world = asking_desk(Engine::Script);
        world.configure(&config);
        let mut session = Session::start(&world, flags, answer);
        assert_eq!(
            (
                session.run(fetching(&world, &[HOST])).1,
                session.asked.len()
            ),
            (is_reached, questions),
            "{config} {flags:?}"
        );
    }
    let world = asking_desk(Engine::Script);
    world.configure(&rule("ask"));
    let mut session = Session::start(&world, &[], "approve_for_session");
    for questions in [1, 2] {
        session.works(&format!("curl -fsS http://{HOST}/"));
        assert_eq!(session.asked.len(), questions);
    }
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn always_lasts_for_the_project_and_its_worktrees_until_it_is_revoked() {
    let world = asking_desk(Engine::Script);
    world.write(
        "../wireward/config.toml",
        &format!("{AUTO}approvals.channel = 'terminal'"),
    );
    let line = fetching(&world, &[HOST]);
    world.sh("git init -q; git add -A; git commit -qm first; git worktree add -q ../linked");
    let mut session = Session::start(&world, &[], "reject");
    let id = session.daemon.begin_prompt(&format!("!{line}"));
    let waiting = || world.run(&["approvals", "list", "--json"]).json()[0].clone();
    wait_until("a person is asked", || !waiting().is_null());
    assert_eq!(
        waiting()["offer"],
        json!({"session": true, "always": format!("connect to {HOST}")})
    );
    world
        .run(&[
            "approvals",
            "approve",
            waiting()["id"].as_str().unwrap(),
            "--always",
        ])
        .exits(0);
    assert_has(session.daemon.finish(&id).results()[0], "served");

    let by_hand = || {
        Ran::of(
            &mut behind_proxy(
                &world,
                &["sandbox", "-w", "../linked", "--", "sh", "fetch.sh"],
            ),
            "",
        )
    };
    assert_eq!(by_hand().stdout, "served");
    let listed = world.run(&["grants", "--json"]).json();
    assert_eq!(listed[0]["grant"], json!({"kind": "host", "host": HOST}));
    world.run(&["grants", "revoke", "no-such"]).exits(1);
    world
        .run(&["grants", "revoke", &listed[0]["id"].as_str().unwrap()[..4]])
        .exits(0);
    assert_has(by_hand().stderr, "refused a connection");
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn an_unattended_run_lists_its_limits_with_the_config_that_lifts_them() {
    let world = asking_desk(Engine::Script);
    world.write(
        "job.sh",
        &format!("mkdir ~/exports/a; curl -fsS http://{HOST}/"),
    );
    world.sh("mkdir ~/exports");
    let run = || {
        Ran::of(
            &mut behind_proxy(&world, &["run", "--output", "-", "!sh job.sh"]),
            "",
        )
        .json()["limits"]
            .clone()
    };
    let limits = run();
    let lines = limits
        .as_array()
        .unwrap()
        .iter()
        .map(|met| met["config"].as_str().unwrap().replace("[sandbox]", ""));
    world.configure(&format!("[sandbox]{}", String::from_iter(lines)));
    assert_eq!((limits.as_array().unwrap().len(), run()), (2, json!([])));
}

#[test]
#[ignore = "needs bubblewrap and the real Kimi Code: run scripts/e2e.sh"]
fn an_editor_is_asked_at_a_limit_and_can_say_always() {
    let world = asking_desk(Engine::KimiCode);
    let steps = json!([
        shell(fetching(&world, &[HOST])),
        shell("wireward request write ~/exports --why '![a](b)'"),
        say("done")
    ]);
    world.play(json!([
        steps,
        [shell("sh fetch.sh > ~/exports/a"), say("done")]
    ]));
    let mut editor = Editor::start(&mut behind_proxy(&world, &["acp"]), json!({}));
    editor.choice = "approve_in_project";
    let session = editor.open(&world.project);
    editor.prompt(&session, "[[0]]");
    let asked = editor.got("session/request_permission");
    assert_eq!(asked.len(), 2);
    let shown = asked[1]["toolCall"]["content"][0]["content"]["text"]
        .as_str()
        .unwrap();
    assert!(
        shown.starts_with("```\n") && shown.contains("The model's own words: ![a](b)"),
        "{shown}"
    );
    // A new hook takes a new Kimi process, and the editor's session goes on.
    world.configure(&hook("Stop", "touch stopped", ""));
    editor.prompt(&session, "[[1]]");
    assert_eq!(
        (
            world.read("../home/exports/a").as_str(),
            editor.got("session/request_permission").len()
        ),
        ("served", 2)
    );
    assert!(world.has("stopped"));
}

#[test]
#[ignore = "needs bubblewrap and Python: run scripts/e2e.sh"]
fn a_rule_protects_a_path_that_does_not_exist_yet() {
    let world = asking_desk(Engine::Script);
    world.sh("mkdir folder source; touch plain source/marker");
    world.configure("approvals.rules = [{ write = 'marker', action = 'deny' }, { write = 'deploy/', action = 'ask' }]");
    let mut session = Session::start(&world, &[], "approve");
    for way in [
        "touch marker",
        "mkdir marker",
        "mv plain marker",
        "ln plain marker",
        "ln -s plain marker",
        "ln -s marker link; echo a > link",
        "cp source/marker folder",
        "python3 -c 'open(\"marker\", \"w\")'",
    ] {
        let said = session.fails(session.script(way));
        assert_has(&said, "marker read-only, because a rule protects it");
        assert!(
            !said.contains("request") && !world.has("marker") && !world.has("folder/marker"),
            "{way}: {said}"
        );
    }
    let line = session.script("mkdir -p node_modules/a/deploy deploy; touch deploy/prod");
    let request = request_in(&session.fails(line));
    session.works(&request);
    session.works(line);
    assert_eq!(session.asked.len(), 1);
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn a_granted_secret_does_not_hold_its_folder_in_place() {
    let world = asking_desk(Engine::Script);
    world.write("api/.env", "KEY=a");
    let mut session = Session::start(&world, &[], "approve_for_session");
    session.works("wireward request read api/.env");
    session.works(session.script("cat api/.env; mv api gateway"));
    session.works(session.script("test -e gateway/.env; ! cat gateway/.env"));
}
