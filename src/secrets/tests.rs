//! All of these secrets are made up.

use std::path::Path;

use regex::Regex;
use serde_json::{Value, json};

use super::*;

#[test]
fn secrets_are_masked_and_the_json_stays_whole() {
    let key = format!("sk-{}", "a1".repeat(16));
    let redactor = Redactor::new(&[Regex::new(r#"pin=.*"#).unwrap()], &[]);
    let record = json!({
        "plain": format!("use {key} now"),
        "after_newline": format!("\n{key}"),
        "arguments": json!({"content": format!("\n{key}")}).to_string(),
        "pem": "-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----\nrest",
        "own": "pin=\"12\"",
        "innocent": "task-with-a-long-and-harmless-name",
    });
    let masked: Value = serde_json::from_str(&redactor.json(&record.to_string())).unwrap();
    let expected = json!({
        "plain": "use [REDACTED] now",
        "after_newline": "\n[REDACTED]",
        "arguments": r#"{"content":"\n[REDACTED]"}"#,
        "pem": "[REDACTED]\nrest",
        "own": "[REDACTED]",
        "innocent": "task-with-a-long-and-harmless-name",
    });
    assert_eq!(masked, expected);
}

fn knowing(name: &str, text: &str) -> Redactor {
    let redactor = Redactor::default();
    redactor.learn(values_in_file(Path::new(name), text));
    redactor
}

#[test]
fn the_secrets_of_each_kind_of_file_are_known() {
    #[rustfmt::skip]
    let rows = [
        (".env", "API_KEY=quince-4711", "quince-4711"),
        (".env", "\u{feff}export DB_PASS='with a space' # the old one\r\n", "with a space"),
        (".env", "TOKEN=abcd-3fgh # note", "abcd-3fgh"),
        (".env", "SIGNING=quince-4711-quince", "quince-4711-quince"),
        (".env", "SESSION_SECRET=\"/Zm9vYmFy+QUJD\"", "/Zm9vYmFy+QUJD"),
        (".env", "DATABASE_URL=postgres://app:p%40ss-4711@db/app", "p@ss-4711"),
        (".env", "DATABASE_URL=postgres://shop:short@db/app", "shop:short@"),
        (".env", "HOOK_URL=https://example.org/in/a1b2c3d4e5f6a7b8c9d0e1", "a1b2c3d4e5f6a7b8c9d0e1"),
        (".env", "CONN=\"Server=db;User Id=sa;Password=Quince-4711;Encrypt=true\"", "Quince-4711"),
        (".env", "JDBC_URL=jdbc:postgresql://db/app?password=Quince-4711&ssl=true", "Quince-4711"),
        (".env", "PGDSN=host=db password=Quince-4711 dbname=x", "Quince-4711"),
        (".env", "MYSQL_DSN=app:Quince-4711@tcp(db:3306)/app", "Quince-4711"),
        (".env", "API_KEYS=quince4711a,quince4711b", "quince4711b"),
        (".env", r#"DB_PW="Qu\"ince-4711""#, "Qu\"ince-4711"),
        (".netrc", "machine example.org\n  login me\n  password quince-4711\n", "quince-4711"),
        (".pgpass", "db:5432:shop:app:quince-47", "quince-47"),
        (".npmrc", "//example.org:8080/:_authToken=quince-4711", "quince-4711"),
        ("config.json", r#"{"auths":{"a":{"auth":"bWU6cXVpbmNl"}},"accessToken":"x"}"#, "bWU6cXVpbmNl"),
        ("hosts.yml", "example.org:\n  oauth_token: quince-4711\n", "quince-4711"),
        ("credentials", "[default]\naws_secret_access_key = quince/4711+x\n", "quince/4711+x"),
        (".vault-token", "hvs.quince4711\n", "hvs.quince4711"),
        ("settings.xml", "<password>quince-4711</password>", "quince-4711"),
    ];
    for (name, text, secret) in rows {
        let masked = knowing(name, text)
            .text(&format!("it is {secret}."))
            .into_owned();
        assert_eq!(masked, "it is [REDACTED].", "{text}");
    }
}

#[test]
fn short_and_plain_values_are_not_secrets() {
    let text = "PORT=3000\nDEBUG=true\nNODE_ENV=development\nDB_PASSWORD=postgres\nAWS_REGION=eu-central-1\n\
        API_URL=http://localhost:3000/api/v1\nAUTH_URL=https://login.example.org\nMODEL=kimi-k2-0905-preview\n\
        KEY_FILE=./keys/a.pem\nPREFIX=/api/v2/accounts\nMAX_TOKEN=100000000\nTITLE=\"My little shop 2\"\n# Keys for 2026\n";
    let names = "SESSION_KEY=session_id\nTOKEN_HEADER=Authorization\nAUTH_USER_MODEL=accounts.User\nPASSWORD_HASHER=argon2id\n\
        SETTINGS=myproject.settings.development\n# password authentication is off\n";
    assert_eq!(
        values_in_file(Path::new(".env"), &[text, names].concat()),
        [""; 0]
    );
    assert!(is_secret_variable("SQL_CONN", "Server=db;Password=a;"));
    assert!(is_secret_variable(
        "DATABASE_URL",
        "postgres://app:pw@db/app"
    ));
    assert!(!is_secret_variable(
        "DATABASE_URL",
        "postgres://app@db:5432/app"
    ));
    assert!(!is_secret_variable("GIT_AUTHOR_NAME", "a"));
}

#[test]
fn code_about_secrets_stays_readable_and_lines_keep_their_numbers() {
    let redactor = Redactor::default().for_model();
    let code = "if pem.starts_with(\"-----BEGIN PRIVATE KEY-----\") { go(); }\n.sk-fading-circle-2-large {} Bearer YOUR_ACCESS_TOKEN_HERE";
    assert_eq!(redactor.text(code), code);
    let key = "a\n-----BEGIN PRIVATE KEY-----\nTWFkZSB1cCBrZXkgMTIz\n-----END PRIVATE KEY-----\nb";
    assert_eq!(redactor.text(key), "a\n[REDACTED]\n\n\nb");
    let cut = "-----BEGIN PRIVATE KEY-----\nTWFkZSB1cCBrZXkgMTIz\n[... cut]";
    assert_eq!(redactor.text(cut), "[REDACTED]\n\n[... cut]");
}

#[test]
fn a_value_is_masked_however_json_has_escaped_it() {
    let redactor = knowing(".env", r#"KEY='say "quince\4711"'"#);
    let arguments = json!({"content": r#"say "quince\4711""#}).to_string();
    for record in [
        arguments.clone(),
        json!({"arguments": arguments}).to_string(),
    ] {
        assert!(!redactor.json(&record).contains("quince"), "{record}");
    }
}

#[test]
fn a_stream_hides_each_secret_wherever_it_is_cut_and_loses_nothing_else() {
    let redactor = Redactor::new(&[Regex::new("corp code [0-9]{6}").unwrap()], &[]);
    redactor.learn(vec!["ZQ-quince-4711".into()]);
    let token = format!("ghp_{}", "Q7".repeat(18));
    let key = "-----BEGIN PRIVATE KEY-----\nQ7Q7Q7Q7Q7Q7Q7Q7Q7\n-----END PRIVATE KEY-----";
    let text =
        format!("é {token} sk-learn ZQ-quince-4711, ZQ-quinine {key} corp code 777777 Bearer x");
    let mut random = fastrand::Rng::with_seed(1);
    for redactor in [redactor.clone(), redactor.for_model()] {
        let mut stream = MaskedStream::new(redactor.clone());
        for _ in 0..300 {
            let (mut rest, mut passed) = (&text[..], String::new());
            while !rest.is_empty() {
                let (part, after) = rest.split_at(rest.ceil_char_boundary(random.usize(1..9)));
                passed += &stream.push(part);
                rest = after;
            }
            passed += &stream.finish();
            assert!(
                !passed.contains("Q7") && !passed.contains("quince"),
                "{passed}"
            );
            assert_eq!(passed.contains("777"), !redactor.has_patterns(), "{passed}");
            for kept in ["é ", " sk-learn ", ", ZQ-quinine ", " Bearer x"] {
                assert!(passed.contains(kept), "{passed}");
            }
        }
    }
}

#[test]
fn ordinary_parts_pass_unchanged() {
    let mut stream = MaskedStream::new(knowing(".env", "KEY=quince-4711"));
    for part in [
        "Run", " git", " and", " npm", " -", " qu", "ite", " a task-", "list",
    ] {
        assert!(
            matches!(stream.push(part), std::borrow::Cow::Borrowed(_)),
            "{part}"
        );
    }
}

#[test]
fn a_urls_port_and_path_are_no_secret() {
    let values = values_in_file(
        "pip.conf".as_ref(),
        "index-url = http://me:quince-4711@127.0.0.1:18765/simple",
    );
    assert!(
        values.contains(&"quince-4711".into())
            && !values.iter().any(|value| value == "18765/simple"),
        "{values:?}"
    );
}
