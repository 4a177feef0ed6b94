//! The Discord channel, against a loopback server that enforces Discord's documented rules.

use crate::approvals::outcomes;
use crate::support::discord::{Discord, TOKEN};
use crate::support::*;

const APPROVER: &str = "7000";
const STRANGER: &str = "8000";

on_every_engine!(a_reaction_approves_and_a_reply_rejects);

fn connect(world: &World, discord: &Discord) -> Daemon {
    let settings = format!(
        "channel_id = '1'\napi_base = '{}'\npoll_ms = 20\ntoken_env = 'MY_BOT'",
        discord.url
    );
    if !world.has(".kimi") {
        world.configure(&format!(
            "[approvals]\nchannel = 'discord'\n[approvals.discord]\n{settings}"
        ));
    }
    Daemon::start(world.wireward(&[]).envs([
        ("MY_BOT", TOKEN),
        ("WIREWARD_DISCORD_CHANNEL", "42"),
        ("WIREWARD_DISCORD_APPROVERS", &format!("5,{APPROVER}")),
    ]))
}

fn a_reaction_approves_and_a_reply_rejects(engine: Engine) {
    let (world, discord) = (
        World::new(
            engine,
            json!([[], [shell("env > first"), shell("touch second"), say("ok")]]),
        ),
        Discord::start(),
    );
    let mut daemon = connect(&world, &discord);
    daemon.prompt("/yolo").ends("finished");
    let prompt = daemon.begin_prompt("[[1]]");
    discord.react(APPROVER, &discord.post_about("env > first"), true, false);
    discord.say(APPROVER, "No", Some(&discord.post_about("touch second")));
    daemon.finish(&prompt).ends("finished");
    assert!(!world.read("first").contains(TOKEN) && !world.has("second"));
    assert_eq!(
        outcomes(&world),
        ["approve by discord:7000", "reject by discord:7000"]
    );
    assert_has(discord.post_about("Approved by <@7000>"), "env > first");
    assert_has(discord.post_about("Rejected by <@7000>"), "touch second");
}

#[test]
fn an_answer_needs_an_approver_and_exactly_one_request() {
    let calls = json!({
        "calls": [{"name": "Shell", "args": {"command": "touch one"}}, {"name": "Shell", "args": {"command": "touch two"}}],
    });
    let (world, discord) = (
        World::new(Engine::Script, json!([[calls]])),
        Discord::start(),
    );
    discord.say(APPROVER, "yes", None);
    let mut daemon = connect(&world, &discord);
    let prompt = daemon.begin_prompt("go");
    let (one, two) = (
        discord.post_about("touch one"),
        discord.post_about("touch two"),
    );
    discord.say(APPROVER, "yes", None);
    discord.say(APPROVER, "yes, but wait", Some(&one));
    discord.say(STRANGER, "yes", Some(&one));
    discord.react(STRANGER, &two, true, false);
    discord.let_it_poll();
    assert!(outcomes(&world).is_empty());

    discord.say(APPROVER, "approve", Some(&two));
    discord.post_about("Approved");
    discord.let_it_poll();
    assert!(world.has("two") && !world.has("one"));
    // Now only one is open, and its answer lies behind two pages of chatter.
    (0..250).for_each(|_| discord.say(STRANGER, "yes", None));
    discord.say(APPROVER, "y", None);
    daemon.finish(&prompt).ends("finished");
    assert!(world.has("one"));
}

#[test]
fn a_bare_yes_does_not_answer_two_daemons() {
    let (world, discord) = (World::script(), Discord::start());
    let mut daemons = [connect(&world, &discord), connect(&world, &discord)];
    daemons[0].begin_prompt("!touch one");
    daemons[1].begin_prompt("!touch two");
    discord.post_about("touch one");
    discord.post_about("touch two");
    discord.say(APPROVER, "yes", None);
    (0..2).for_each(|_| discord.let_it_poll());
    assert!(!world.has("one") && !world.has("two"));
}

#[test]
fn a_long_command_is_attached_whole_with_secrets_masked() {
    let (world, discord) = (World::script(), Discord::start());
    let command = format!(
        "echo '``` @everyone {} ghp_{}' > the-end",
        "😀".repeat(3000),
        "a".repeat(36)
    );
    let mut daemon = connect(&world, &discord);
    let prompt = daemon.begin_prompt(&format!("!{command}"));
    let post = discord.post_about("@everyone");
    assert_eq!(
        post["file"],
        command.replace(&format!("ghp_{}", "a".repeat(36)), "[REDACTED]")
    );
    assert_eq!(post["content"].as_str().unwrap().matches("```").count(), 2);
    assert_has(&post["content"], "attached file");
    assert_has(&post["content"], "/my project`");
    (100..250).for_each(|user| discord.react(&user.to_string(), &post, true, true));
    discord.react(APPROVER, &post, true, true);
    daemon.finish(&prompt).ends("finished");
    assert!(world.has("the-end"));
}

#[test]
fn a_refused_post_rejects_and_is_not_tried_again() {
    for status in [401, 403] {
        let (world, discord) = (World::script(), Discord::start());
        discord.channel().refuse = Some(status);
        let mut daemon = connect(&world, &discord);
        (0..2).for_each(|_| {
            assert_has(
                &daemon.prompt("!touch ran").results()[0]["message"],
                &status.to_string(),
            )
        });
        assert_eq!(
            (discord.channel().calls, outcomes(&world)),
            (1, vec!["reject by unreachable".into(); 2])
        );
    }
}

#[test]
fn rate_limits_are_waited_out_and_a_missing_intent_is_explained() {
    let (world, discord) = (World::script(), Discord::start());
    discord.channel().rate_limit = 3;
    discord.channel().hides_content = true;
    let mut daemon = connect(&world, &discord);
    let prompt = daemon.begin_prompt("!touch ran");
    discord.say(APPROVER, "yes", Some(&discord.post_about("touch ran")));
    let post = discord.post_about("Message Content intent");
    daemon.begin("cancel", json!({}));
    daemon.finish(&prompt).ends("cancelled");
    discord.react(APPROVER, &post, true, false);
    discord.post_about("Rejected by `cancel`");
    assert_eq!(
        (outcomes(&world), world.has("ran")),
        (vec!["reject by cancel".into()], false)
    );
}

#[test]
fn a_refused_attachment_rejects_that_call_alone_whatever_on_unreachable_says() {
    for status in [403, 413] {
        let (world, discord) = (World::script(), Discord::start());
        world.write(
            "../wireward/config.toml",
            "[approvals]\non_unreachable = 'approve'",
        );
        discord.channel().refuse = Some(status);
        let mut daemon = connect(&world, &discord);
        let turn = daemon.prompt(&format!("!touch long # {}", "x".repeat(3000)));
        assert_has(&turn.results()[0]["message"], "refused it as an attachment");
        assert!(!world.has("long"));
        discord.channel().refuse = None;
        let prompt = daemon.begin_prompt("!touch short");
        discord.react(APPROVER, &discord.post_about("touch short"), true, false);
        daemon.finish(&prompt).ends("finished");
        assert!(world.has("short"));
    }
}
