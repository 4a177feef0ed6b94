//! All of these secrets are made up.

use super::*;

fn holds_credentials(file: &Path, text: &str) -> bool {
    Credentials::find(file, text).has_any(Evidence::Name)
}

#[test]
fn settings_keep_all_but_their_credentials() {
    let key = "-----BEGIN PRIVATE KEY-----\nQ7Q7Q7Q7Q7Q7Q7Q7Q7\n-----END PRIVATE KEY-----";
    for (name, given, expected) in [
        (
            ".npmrc",
            "always-auth=true\r\n//example.org/:_authToken=quince\r\n",
            "always-auth=true\r\n//example.org/:_authToken=\r\n",
        ),
        (
            "pip.conf",
            "index-url = https://me:quince@example.org/simple\n",
            "index-url = https://example.org/simple\n",
        ),
        (
            "settings.xml",
            "<id>a</id><password>{quince=}</password>",
            "<id>a</id><password></password>",
        ),
        (
            ".gitconfig",
            "helper = \"!f() { echo password=quince; }; f\"",
            "helper = \"!f() { echo password=; }; f\"",
        ),
        (
            ".bashrc",
            "alias p='PGPASSWORD=quince psql'\n(KEY=qui\\ nce)",
            "alias p='PGPASSWORD= psql'\n(KEY=)",
        ),
        (
            "config.toml",
            "url = \"Server=a; Password=quince\"",
            "url = \"Server=a; Password=\"",
        ),
        (
            "config.toml",
            "auth = {user = \"a\", password = \"quince\"}",
            "auth = {user = \"a\", password = \"\"}",
        ),
        (
            "config.fish",
            "set -gx STRIPE_SECRET 'qui nce'\nset -gx EDITOR vim",
            "set -gx STRIPE_SECRET ''\nset -gx EDITOR vim",
        ),
        (
            ".bashrc",
            "alias db='mysql -u root -pquince'\nmkdir -p a",
            "alias db='mysql -u root -p'\nmkdir -p a",
        ),
        (
            ".bashrc",
            "DSN=https://4711quince4711quince@example.org/1",
            "DSN=https://example.org/1",
        ),
        (
            "a.json",
            r#"{"token":null,"pass":12,"apiKey":"quince"}"#,
            r#"{"token":null,"pass":0,"apiKey":""}"#,
        ),
        ("init.lua", "token = \"$quince\"", "token = \"\""),
        (
            "config.yml",
            &format!("a: |\n{key}\nb: c\n"),
            "a: |\n\nb: c\n",
        ),
        (
            ".yarnrc.yml",
            "npmAuthToken: \"${TOKEN}\"\n",
            "npmAuthToken: \"\"\n",
        ),
        (
            "config.toml",
            "api_key = 3600\nkeys = [\nauth = { a = 1 }",
            "api_key = 0\nkeys = [\nauth = { a = 1 }",
        ),
        (
            ".toolrc",
            "\"auth\": true,\n\"key\": null,\n\"pass\": 1234,",
            "\"auth\": true,\n\"key\": null,\n\"pass\": 0,",
        ),
        (
            ".bashrc",
            "export API_KEY='quince' # mine\nTOKEN=quince; export TOKEN",
            "export API_KEY='' # mine\nTOKEN=; export TOKEN",
        ),
        (
            ".zshrc",
            "KEY='$quince'\nKEY=\"qui; nce)\"\nKEY=qui\\(nce\\)",
            "KEY=''\nKEY=\"\"\nKEY=",
        ),
    ] {
        assert_eq!(without_credentials(name.as_ref(), given), expected);
    }
}

#[test]
fn a_program_keeps_its_ways_to_get_a_secret() {
    for (name, text) in [
        (
            ".bashrc",
            "TOKEN=$(pass show a)\nKEY=\"$OTHER\"\nKEY=`cat a`; export KEY\nSSH_KEY=~/a\nkeys=(a b)",
        ),
        (
            ".gitconfig",
            "helper = \"!f() { echo password=$GITHUB_TOKEN; }; f\"\nhelper = \"!echo password=$(pass show a)\"",
        ),
        (".bash_functions", "if token=$(cat f); then\nKEY=${A:-a b}"),
        ("zshrc.symlink", "KEY=$OTHER"),
        ("config.toml", "keys = [1, 2]"),
        ("config.js", "token: function () {\nkey: other,"),
        (".zshrc.local", "TOKEN=\"$(pass show a)\""),
        ("init.lua", "token = os.getenv(\"A\"),\nkeys = {"),
    ] {
        assert_eq!(without_credentials(name.as_ref(), text), text);
    }
}

#[test]
fn a_password_goes_whatever_signs_it_has() {
    for password in [
        "$quince",
        "quince)",
        "quince(",
        "quince{",
        "qui(nce)",
        "a; quince",
        "qu$(ince",
        "`quince",
        "~quince",
        "[quince",
        "{quince}",
    ] {
        for form in [
            "password=@",
            "password = \"@\"",
            "password: '@'",
            "<password>@</password>",
        ] {
            assert_eq!(
                without_credentials("gradle.properties".as_ref(), &form.replace('@', password)),
                form.replace('@', "")
            );
        }
    }
}

#[test]
fn a_tools_data_is_not_taken_for_credentials() {
    for (text, expected) in [
        (
            r#"{"key": "ctrl+shift+a", "SIZEOF_KEY_T": 4, "auth": "oauth", "password": "", "eos_token": "<|endoftext|>"}"#,
            false,
        ),
        (
            r#"{"token": "${TOKEN}", "ssh_key": "/home/me/a", "url": "ssh://git@example.org:22/a"}"#,
            false,
        ),
        (r#"{"password": 4711, "secret": 4712}"#, false),
        (r#"{"password": "plum"}"#, true),
        (r#"{"apiKey": "quince4711"}"#, true),
    ] {
        assert_eq!(
            holds_credentials("a.json".as_ref(), text),
            expected,
            "{text}"
        );
    }
}

/// In each text, the secret stands between the marks, with whatever must go with it.
#[test]
fn each_tools_way_to_write_a_secret_is_known() {
    for (name, text, stand_in) in [
        (
            "pip.conf",
            "index-url = https://«__token__:@»example.org/simple",
            "",
        ),
        (
            ".gitconfig",
            "[url \"https://«x-access-token:@»example.org/\"]",
            "",
        ),
        (
            ".gitconfig",
            r#"helper = "!f() { echo \"password=«»\"; }; f""#,
            "",
        ),
        (".gitconfig", "extraHeader = Authorization: «Basic »", ""),
        (
            ".bashrc",
            "alias a='curl -H \"Authorization: «token »\" example.org'",
            "",
        ),
        (".bashrc", "alias a='tool --token «» list'", ""),
        (".bashrc", "alias a='curl -u me:«» example.org'", ""),
        (".yarnrc", "\"//example.org/:_authToken\" \"«»\"", ""),
        ("config", "BUNDLE_GEMS__EXAMPLE__ORG: \"«me:»\"", ""),
        (
            "NuGet.Config",
            "<add key=\"ClearTextPassword\" value=\"«»\" />",
            "",
        ),
        ("settings.xml", "<password><![CDATA[«»]]></password>", "0"),
        (
            "settings.xml",
            "<password>\r\n  «»\r\n</password>\r\n<id>release2024abc</id>",
            "0",
        ),
        ("a.yml", "a: {password: «», port: 1}", ""),
        ("a.yml", "password: |\n  «»\nimage: release2024abc", "0"),
        ("a.yml", "api_keys:\n  - «»\nb:\n  - release2024abc", "0"),
        (
            "a.json",
            "{\"api_keys\": [\n\"«»\"\n], \"b\": [\"release2024abc\"]}",
            "0",
        ),
        ("mcp.json", "\"args\": [\"--api-key\",\n  \"«»\"]", ""),
        ("a.toml", "webhook = \"«https://example.org/»\"", ""),
    ] {
        let (start, rest) = text.split_once('«').unwrap();
        let (around, end) = rest.split_once('»').unwrap();
        let secret = around
            .strip_suffix('@')
            .map_or(format!("{around}quince4711quince"), |user| {
                format!("{user}quince4711quince@")
            });
        let given = format!("{start}{secret}{end}");
        assert_eq!(
            without_credentials(name.as_ref(), &given),
            format!("{start}{stand_in}{end}")
        );
        assert!(holds_credentials(name.as_ref(), &given), "{given}");
    }
}

#[test]
fn what_only_looks_like_a_setting_of_a_secret_stays() {
    for (name, text) in [
        (
            ".bashrc",
            "[[ -z ${API_KEY:-} ]]\necho ${GITHUB_TOKEN:+set} ${key:0:1}\n[ \"$token\" = \"a\" ]\n[[ $token =~ ^a ]]",
        ),
        (
            ".bashrc",
            "read -p \"Password: \" word; echo \"a\"\ncase $1 in --token | --password ) ;; esac",
        ),
        (
            "config.fish",
            "set -g fish_key_bindings fish_vi_key_bindings",
        ),
        (
            "a.json",
            r#"{"token_expires_at": 1712345678.25, "tokenLimit": -1, "token_ttl": 3600, "passwordMinLength": 12}"#,
        ),
        (
            "a.toml",
            "token_expiry = 2025-01-01T00:00:00Z\ntoken_limit = 100_000\nx = { auth = true, b = 1 }",
        ),
        ("a.yml", "auth: &auth\n  user: me\nb:\n  auth: *auth"),
        (
            ".gitconfig",
            "auth = shortlog -sn\nkeys = !git a\naskPass = /usr/bin/ask",
        ),
        (
            "NuGet.Config",
            "<add key=\"nuget.org\" value=\"https://example.org\" />",
        ),
        ("Makefile", "run -v /etc/passwd:/etc/passwd:ro"),
    ] {
        assert_eq!(without_credentials(name.as_ref(), text), text);
    }
}

#[test]
fn no_text_makes_the_scrubbing_fail_or_grow() {
    let parts = Vec::from_iter("token|key|=|:|\"|'|\\| |\n|\r\n|[|]|{|}|<|>|</|$|set |--token |mysql -p|://|@|é|12|quince4711quince".split('|'));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let text = String::from_iter(
            (0..random.usize(..16)).filter_map(|_| random.choice(&parts).copied()),
        );
        for name in [".bashrc", "a.json", "a.yml", "config"] {
            assert!(
                without_credentials(name.as_ref(), &text).len() <= text.len(),
                "{text:?}"
            );
        }
    }
}

#[test]
fn random_letters_go_only_after_a_word_for_a_secret() {
    let random = "Quince4711Quince4711";
    for text in [
        ": ${NPM_TOKEN:=@}",
        "{api_key,<<\"@\">>}.",
        "[pypi-token]\npypi = \"@\"",
        "- https://conda.anaconda.org/t/@/me",
    ] {
        assert_eq!(
            without_credentials(".bashrc".as_ref(), &text.replace('@', random)),
            text.replace('@', "0")
        );
    }
    let harmless = format!("id = {random}\n{random}+token+{random:A<37}\n");
    assert_eq!(without_credentials("config".as_ref(), &harmless), harmless);
}

#[test]
fn a_long_text_is_read_like_a_short_one() {
    for (name, filler, setting) in [
        (
            "a.json",
            r#""key":1,"auth":[],"note":"it's a=b","#,
            r#""url":"Server=a; Password=@","token":"@""#,
        ),
        (
            "a.xml",
            r#"<key>a</key><add key="a" value="b"/>"#,
            "<password>@</password>",
        ),
        ("a.sh", "a --key -u b 'c'; ", "PASSWORD=@"),
        ("a.conf", "key =\n", "password = @"),
    ] {
        let text = filler.repeat(10_000) + setting;
        assert!(
            without_credentials(name.as_ref(), &text.replace('@', "quince"))
                == text.replace('@', ""),
            "{name}"
        );
    }
}

#[test]
fn code_and_data_lose_only_what_looks_like_a_secret() {
    for text in [
        "'proxy password = %s' % word",
        "case $1 in --password=*) return;; esac",
        "'--password=[the password]:password:_files'",
        "image: example/sealed-secrets:0.26.2",
        r#"{"token": "1password-cli-beta", "url": "https://user:pass@example.org"}"#,
        "API_TOKEN=# deploy --now; exit",
        "curl -H \"Authorization: token #\" example.org",
    ] {
        let given = text.replace('#', "4711-Zq81mVx03LpT");
        assert_eq!(
            Credentials::find("tool".as_ref(), &given).remove(Evidence::Look),
            text.replace('#', "")
        );
    }
}
