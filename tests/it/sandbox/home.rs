//! The private home folder, and tools' caches.

use super::*;

for_both_kinds_of_user!(
    only_what_tools_need_is_shown,
    a_secret_is_hidden_however_much_lies_around_it_and_a_packages_test_key_is_not,
    a_companys_certificates_are_shown_without_a_key,
    any_tools_settings_are_shown_without_their_tokens,
    no_size_or_place_of_settings_gives_a_token_away,
    tools_code_and_caches_stay_as_they_are_around_a_token,
    a_refused_login_names_the_settings_that_lack_it,
    a_login_that_the_user_deletes_does_not_show_through_the_cache,
    a_write_beside_the_project_fails,
    a_toolchain_works_wherever_it_links_to_and_the_projects_links_open_nothing,
    caches_are_warm_private_and_lasting,
    a_rule_against_the_home_folder_may_spare_the_project,
);
with_bubblewrap!(file_tools_see_what_commands_see_and_more_once_approved);

fn only_what_tools_need_is_shown(world: &World) {
    let personal = "other/.env notes.txt .zsh_history .mozilla/firefox/p/logins.json .config/Chat/Cookies .config/tool/token.json \
        .local/share/fish/fish_history .cache/chromium/a .cargo/credentials.toml .ssh/id_rsa .aws/credentials dotfiles/notes \
        .deploy/apps/shop/.env";
    for name in personal.split(' ') {
        world.write(&format!("../home/{name}"), "quince");
    }
    for name in [".config/tool/settings", "dotfiles/toolrc", "lib/a"] {
        world.write(&format!("../home/{name}"), "shown\n");
    }
    world.write(
        "../home/.npmrc",
        "ignore-scripts=true\n//example.org/:_authToken=quince\n",
    );
    world.write(
        "../home/.config/pip/pip.conf",
        "index-url = https://me:quince@example.org\n",
    );
    world.sh("ln -s dotfiles/toolrc ~/.toolrc");
    for config in ["", "sandbox.mode = 'on'\napprovals.presets = []"]
        .map(|own| if own.is_empty() { ON } else { own })
    {
        world.write("../wireward/config.toml", config);
        let said = by_hand(world, "cd; cat .toolrc .config/tool/settings .npmrc .config/pip/pip.conf; ! grep -Rs quince .").exits(0).stdout;
        assert_eq!(
            said,
            "shown\nshown\nignore-scripts=true\n//example.org/:_authToken=\nindex-url = https://example.org\n"
        );
    }
    assert_has(
        by_hand(world, "cat ../lib/a").exits(1).stderr,
        &format!("`read = [{:?}]`", world.path("../home/lib")),
    );
    world.configure("sandbox.read = '~/lib'");
    by_hand(world, "cat ../lib/a; test ! -w ../lib/a").exits(0);
    world.write("../wireward/config.toml", ON);
    world.configure("sandbox.write = '~/other'");
    assert_eq!(
        by_hand(world, "! grep -Rs quince ../other; touch ../other/new")
            .exits(0)
            .stdout,
        ""
    );
}

fn a_secret_is_hidden_however_much_lies_around_it_and_a_packages_test_key_is_not(world: &World) {
    for number in 0..1100 {
        world.write(&format!("../home/.config/tool/{number}"), "");
        world.write(&format!("../home/.deploy/apps/{number}/notes"), "");
    }
    let secrets = ".config/tool/a.key .config/tool/z.key .config/tool/ssl/a.key .config/tool/store/a.key .config/tool/lib/.env \
        .deploy/apps/0/a/b/c/.env .deploy/apps/1099/.env .deploy/envs/live/.env .cache/tool/ca/a.key .deploy/apps/store/.env .gradle/keys/a.jks";
    let packaged = ".pyenv/versions/3/lib/test/a.key .pyenv/versions/3/bin/python .cache/uv/archive/a/grpc/roots.pem \
        .local/share/pnpm/store/a.key .deploy/apps/0/node_modules/a/a.key";
    for (names, text) in [(secrets, "quince"), (packaged, "a")] {
        for name in names.split(' ') {
            world.write(&format!("../home/{name}"), text);
        }
    }
    let line = format!("cd; ! grep -Rs 'quinc[e]' .; cat {packaged}");
    assert_eq!(by_hand(world, &line).exits(0).stdout, "aaaaa");
    let mut daemon = world.daemon(&[]);
    works(world, &mut daemon, &line);
    world.write("../home/.deploy/apps/500/later/.env", "quince");
    assert_eq!(works(world, &mut daemon, &line), "aaaaa");
}

fn a_companys_certificates_are_shown_without_a_key(world: &World) {
    let block = |kind: &str| {
        format!("-----BEGIN {kind}-----\nQ7Q7Q7Q7Q7Q7Q7Q7Q7==\n-----END {kind}-----\n")
    };
    let bundle = block("CERTIFICATE").repeat(5000);
    for (name, key) in [
        ("corp.pem", block("PRIVATE KEY")),
        (".config/tls/corp/all.pem", String::new()),
        ("certs/a.crt", block("PRIVATE KEY")),
    ] {
        let file = world.write(&format!("../home/{name}"), &format!("{bundle}{key}"));
        let mut command = world.wireward(&["sandbox", "--", "sh", "-c", "cat \"$SSL_CERT_FILE\""]);
        let said = Ran::of(command.env("SSL_CERT_FILE", file), "")
            .exits(0)
            .stdout;
        assert!(said.trim_end() == bundle.trim_end(), "{name}");
    }
}

fn any_tools_settings_are_shown_without_their_tokens(world: &World) {
    let key = "-----BEGIN OPENSSH PRIVATE KEY-----\nquinceQ7Q7Q7Q7Q7Q7Q7\n-----END OPENSSH PRIVATE KEY-----\n";
    let files = [
        (
            ".config/acme/config.json",
            "{\"apiKey\": \"quince4711\", \"a\": 1}\n",
            "{\"apiKey\": \"\", \"a\": 1}\n",
        ),
        (
            ".config/acme/a/b/c/d.yaml",
            "access_token: quince4711\n",
            "access_token: \n",
        ),
        (".config/acme/keys/deploy", key, "\n"),
        (
            ".config/fish/conf.d/work.fish",
            "set -gx STRIPE_SECRET quince\n",
            "set -gx STRIPE_SECRET \n",
        ),
        (
            ".acme/profiles/work/settings.toml",
            "password = \"quince\"\n",
            "password = \"\"\n",
        ),
        (
            ".local/share/acme/keys.json",
            "{\"key\": \"ctrl+a\"}\n",
            "{\"key\": \"ctrl+a\"}\n",
        ),
    ];
    for (name, text, _) in files {
        world.write(&format!("../home/{name}"), text);
    }
    for number in 0..=200 {
        world.write(
            &format!("../home/.acme/users/{number}.ini"),
            "password = quince\n",
        );
    }
    world.write(
        "../home/.config/acme/token.json",
        "{\"a\": \"quince\", \"password\": \"a\"}",
    );
    let line = format!(
        "cd; ! grep -Rs 'quinc[e]' .; test ! -e .acme/users/0.ini; cat {}",
        files.map(|(name, ..)| name).join(" ")
    );
    let mut daemon = world.daemon(&[]);
    assert_eq!(
        works(world, &mut daemon, &line),
        files.map(|(.., shown)| shown).concat()
    );
    // A tool that logs in may write into a file that is there already.
    std::fs::write(
        world.path("../home/.local/share/acme/keys.json"),
        "{\"token\": \"quince4711\"}",
    )
    .unwrap();
    assert!(works(world, &mut daemon, &line).ends_with("\n{\"token\": \"\"}"));
}

fn no_size_or_place_of_settings_gives_a_token_away(world: &World) {
    let settings = |entries: usize, token: &str| {
        format!(
            "{{{}\"token\":\"{token}\"}}",
            r#""key":"ctrl+a","#.repeat(entries)
        )
    };
    let scrubbed = [
        (".acme/a/b/c/d/e/settings.json", 0),
        (".acme/accounts/work/login", 0),
        (".acme/hosts.json.bak", 0),
        (".cache/acme/session.json", 0),
        (".dotfiles/.git/config", 0),
        (".sbt/1.0/plugins/repository.conf", 0),
        (".local/share/acme/a/b/c/d/state.json", 0),
        (".acme/state.json", 20_000),
        (".local/share/acme.json", 20_000),
    ];
    for (name, entries) in scrubbed.into_iter().chain([(".acme/large.json", 80_000)]) {
        world.write(
            &format!("../home/{name}"),
            &settings(entries, "quince4711quince"),
        );
    }
    std::fs::write(
        world.path("../home/.local/share/latin.conf"),
        b"# caf\xe9\npassword = quince\n",
    )
    .unwrap();
    let vocabulary = format!("{{{}\"password\":4711}}", r#""a":1,"#.repeat(200_000));
    world.write("../home/.acme/models/a/b/vocab.json", &vocabulary);
    let line = format!(
        "cd; ! grep -Rs 'quinc[e]' .; cat .acme/models/a/b/vocab.json {}",
        scrubbed.map(|(name, _)| name).join(" ")
    );
    let expected = vocabulary + &scrubbed.map(|(_, entries)| settings(entries, "")).concat();
    // The second run has the first one's verdicts.
    for _ in 0..2 {
        assert!(by_hand(world, &line).exits(0).stdout == expected);
    }
    assert_has(
        by_hand(world, "cat ~/.acme/large.json").exits(1).stderr,
        "`read = [",
    );
}

fn tools_code_and_caches_stay_as_they_are_around_a_token(world: &World) {
    let files = [
        (
            ".acme/platform/cli/commands/config.py",
            "print('password = %s' % word)\n",
        ),
        (
            ".local/share/bash-completion/completions/acme",
            "case $1 in --password=*) return;; esac\n",
        ),
        (
            ".oh-my-zsh/plugins/acme/_acme",
            "_arguments '--password=[the password]:password:'\n",
        ),
        (".cache/acme/repository/testing.yaml", "password: a\n"),
        (".dotfiles/exports", "#!/bin/bash\nexport DB_PASSWORD=@\n"),
    ];
    for (name, text) in files {
        world.write(&format!("../home/{name}"), &text.replace('@', "quince"));
    }
    world.executable(
        "../home/.acme/bin/deploy",
        "#!/bin/sh\npassword=plum API_TOKEN=quince4711quince; echo $password $API_TOKEN",
    );
    let line = format!(
        "cd; cat {}; .acme/bin/deploy; rm -r .cache/acme",
        files.map(|(name, _)| name).join(" ")
    );
    assert_eq!(
        by_hand(world, &line).exits(0).stdout,
        files.map(|(_, text)| text.replace('@', "")).concat() + "plum\n"
    );
}

fn a_refused_login_names_the_settings_that_lack_it(world: &World) {
    let settings = world.write("../home/.npmrc", "//example.org/:_authToken=quince\n");
    world.write(
        "../home/.config/pip/pip.conf",
        "index-url = https://me:quince@example.org\n",
    );
    let said = by_hand(world, "echo npm error code E401 >&2; exit 1")
        .exits(1)
        .stderr;
    assert_has(
        &said,
        &format!(
            "{} without its credentials",
            settings.canonicalize().unwrap().display()
        ),
    );
    assert!(!said.contains("pip.conf"), "{said}");
    assert_eq!(
        by_hand(world, "echo npm E500 >&2; exit 1").exits(1).stderr,
        "npm E500\n"
    );
}

fn a_login_that_the_user_deletes_does_not_show_through_the_cache(world: &World) {
    let names = [
        ".cargo/credentials.toml",
        ".cargo/config.toml",
        ".local/share/acme/a.toml",
    ];
    let files =
        names.map(|name| world.write(&format!("../home/{name}"), "token = \"quince4711\"\n"));
    let line = &format!("cd; ! grep -s 'quinc[e]' {}", names.join(" "));
    let mut daemon = world.daemon(&[]);
    assert_eq!(works(world, &mut daemon, line), "");
    std::fs::rename(world.write("../home/clean", ""), &files[1]).unwrap();
    assert_eq!(works(world, &mut daemon, line), "");
    files
        .iter()
        .for_each(|file| std::fs::remove_file(file).unwrap());
    assert_eq!(works(world, &mut daemon, line), "");
}

fn a_write_beside_the_project_fails(world: &World) {
    world.write("../home/.config/tool/settings", "");
    world.write("../home/exports/old", "");
    for script in [
        "touch ~/notes",
        "mkdir ../beside",
        "touch ~/.config/tool/settings",
        "mkdir ~/.local/bin",
        "touch ~/exports/new",
    ] {
        assert_has(
            by_hand(world, script).exits(1).stderr,
            "does not let commands write",
        );
    }
}

fn a_toolchain_works_wherever_it_links_to_and_the_projects_links_open_nothing(world: &World) {
    world.executable(
        "../home/tools/t/bin/tool",
        "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../data\"",
    );
    world.write("../home/tools/t/data", "ran");
    world.executable("../home/work/bin/other", "#!/bin/sh\n");
    world.executable("../home/work/private/a", "");
    world.sh(
        "mkdir -p ~/.local/bin bin; ln -s ~/tools/t/bin/tool ~/.local/bin; ln -s ~/.local \
        $TMPDIR/current; ln -s ~/work/private/a bin",
    );
    let folders = ["../tmp/current/bin", "../home/work/bin", "bin"]
        .map(|name| world.path(name).display().to_string());
    let mut command = world.wireward(&[
        "sandbox",
        "--",
        "sh",
        "-ec",
        "tool; other; test ! -e ~/work/private",
    ]);
    command.env(
        "PATH",
        format!("{}:/usr/local/bin:/usr/bin:/bin", folders.join(":")),
    );
    assert_eq!(Ran::of(&mut command, "").exits(0).stdout, "ran");
}

fn caches_are_warm_private_and_lasting(world: &World) {
    world.write("../home/.cache/tool/old", "warm\n");
    let files = "~/.cache/tool/old ~/.cargo/new ~/.config/new ~/.local/state/new";
    let mut daemon = world.daemon(&[]);
    assert_eq!(
        works(
            world,
            &mut daemon,
            &format!("cat ~/.cache/tool/old; echo a | tee {files}")
        ),
        "warm\na\n"
    );
    assert_has(
        world.run(&["sandbox", "--reset-caches"]).exits(1).stderr,
        "is using its caches",
    );
    // A session beside the first has copies of its own.
    assert_eq!(
        by_hand(world, "touch ~/.cache/tool/beside; cat ~/.cache/tool/old")
            .exits(0)
            .stdout,
        "warm\n"
    );
    daemon.close().exits(0);
    assert_eq!(
        by_hand(world, &format!("cat {files}")).exits(0).stdout,
        "a\n".repeat(4)
    );
    assert_eq!(
        world.sh("cd; cat .cache/tool/*; find . -name new"),
        "warm\n"
    );
    world.run(&["sandbox", "--reset-caches"]).exits(0);
    assert_eq!(
        by_hand(world, "cat ~/.cache/tool/*").exits(0).stdout,
        "warm\n"
    );
}

fn a_rule_against_the_home_folder_may_spare_the_project(world: &World) {
    world.write("src/a", "a");
    world.write("../home/.toolrc", "a");
    world.write("../home/.cache/old", "a");
    world.configure("approvals.rules = [{ read = ['~/', '!~/app/'], action = 'deny' }]");
    let turn = world
        .daemon(&[])
        .prompt("!cat src/a && touch src/b")
        .ends("finished");
    assert_eq!(turn.results()[0]["output"], "a");
    by_hand(
        world,
        "test ! -e ~/.toolrc -a ! -e ~/.cache/old; touch ~/.cache/new",
    )
    .exits(0);
}

fn file_tools_see_what_commands_see_and_more_once_approved(engine: Engine) {
    let world = desk(engine);
    for name in [
        ".toolrc",
        "notes/refused",
        "notes/approved",
        ".cargo/registry/old",
        ".cache/old",
    ] {
        world.write(&format!("../home/{name}"), &format!("text of {name}"));
    }
    let read = |name: &str| {
        call(
            "ReadFile",
            json!({"path": world.path(&format!("../home/{name}"))}),
        )
    };
    let fetch = shell("echo fetched > ~/.cargo/registry/new; touch ~/.cache/new");
    let reads = [
        ".toolrc",
        "notes/refused",
        "notes/approved",
        ".cargo/registry/new",
        ".cache/new",
    ]
    .map(read);
    let steps = [&[fetch], &reads[..], &[say("done")]].concat();
    world.play(json!([steps]));
    let answer = |request: &Value| {
        Some(approval(
            request,
            if request.to_string().contains("notes/approved") {
                "approve"
            } else {
                "reject"
            },
            "no",
        ))
    };
    let turn = world
        .daemon(&[])
        .prompt_with("[[0]]", answer)
        .ends("finished");
    assert_eq!(turn.all("ApprovalRequest").len(), 2);
    let results = turn.results();
    for (position, text) in [
        (1, "text of .toolrc"),
        (2, "rejected"),
        (3, "text of notes/approved"),
        (4, "fetched"),
        (5, "Use a command"),
    ] {
        assert_has(results[position], text);
    }
}
