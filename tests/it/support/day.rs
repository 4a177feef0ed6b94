//! A working day of 30 commands, for a test and a benchmark.

use super::{World, assert_has};

/// Nothing has this address. The day's proxy answers for it.
const REGISTRY: &str = "http://192.0.2.10";

const FILES: [(&str, &str); 7] = [
    (
        ".gitignore",
        ".env\n.venv\nnode_modules\n__pycache__\n*.log\n",
    ),
    (".env", "SERVICE_KEY=quince-4711-quince\n"),
    (
        "notes/__init__.py",
        "def title(text):\n    return text.title()\n",
    ),
    (
        "test_notes.py",
        "import notes, unittest\nclass Notes(unittest.TestCase):\n    def test_title(self):\n        assert notes.title('a') == 'A'\n",
    ),
    (
        "test_service.py",
        "import unittest\nclass Service(unittest.TestCase):\n    def test_key(self):\n        assert open('.env').read()\n",
    ),
    (
        "site/package.json",
        r#"{"name": "site", "version": "1.0.0", "scripts": {"test": "node -e \"require('shout')\""}}"#,
    ),
    ("site/index.html", "Notes"),
];

/// The user's project has a remote, on which a teammate has changed the policy. Two packages wait in `~/registry`.
const SETUP: &str = r#"
rmdir .git; git init -q -b main; git add -A; git commit -qm Start
git clone -q --bare . ~/origin.git; git remote add origin ~/origin.git; git fetch -q; git branch -qu origin/main
git clone -q ~/origin.git ~/mate; cd ~/mate; echo '# Reviewed.' >> .kimi/config.toml; git commit -qam Review; git push -q
mkdir -p ~/registry/package ~/registry/slug-1.dist-info; cd ~/registry
echo '{"name": "shout", "version": "1.0.0"}' > package/package.json; touch package/index.js; tar czf shout.tgz package
echo 'def of(text): return text.lower()' > slug.py; cd slug-1.dist-info; touch RECORD
printf 'Metadata-Version: 2.1\nName: slug\nVersion: 1\n' > METADATA; printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > WHEEL
cd ..; python3 -m zipfile -c slug-1-py3-none-any.whl slug.py slug-1.dist-info
"#;

/// Each line has to succeed, and to show the text beside it.
const STEPS: [(&str, &str); 30] = [
    ("ls -a && git status -sb", "main...origin/main"),
    ("git log --oneline | head -5", "Start"),
    ("cat notes/__init__.py test_notes.py", "def title"),
    ("grep -rn title --include='*.py' .", "test_notes.py"),
    (
        "git fetch && git diff --stat HEAD origin/main",
        "config.toml",
    ),
    ("git pull --ff-only", "Fast-forward"),
    ("git switch -c slugs", "new branch"),
    ("python3 -m venv .venv", ""),
    (
        ".venv/bin/pip install REGISTRY/slug-1-py3-none-any.whl",
        "Successfully installed",
    ),
    (
        "printf 'from slug import of as slug\\n' >> notes/__init__.py",
        "",
    ),
    (
        ".venv/bin/python -c 'import notes; print(notes.slug(\"ABC\"))'",
        "abc",
    ),
    (".venv/bin/python -m unittest test_notes", "OK"),
    (".venv/bin/python -m unittest", "Ran 2 tests"),
    ("git diff", "+from slug"),
    ("git commit -am 'Add slugs'", "1 file changed"),
    (
        "cd site && npm install --no-audit REGISTRY/shout.tgz",
        "added 1 package",
    ),
    ("cd site && npm test", "shout"),
    (
        "{ python3 -m http.server -d site -b 127.0.0.1 8123 > site.log 2>&1 & echo $! > $TMPDIR/server; }",
        "",
    ),
    (
        "for try in $(seq 600); do curl -fs 127.0.0.1:8123 && break; sleep 0.05; done",
        "Notes",
    ),
    (
        "sed -i s/Notes/Slugs/ site/index.html && curl -fsS 127.0.0.1:8123",
        "Slugs",
    ),
    (
        "kill $(cat $TMPDIR/server) && while curl -s 127.0.0.1:8123; do sleep 0.1; done",
        "",
    ),
    (
        "git stash -u && git switch main && git switch - && git stash pop",
        "index.html",
    ),
    (
        "git mv site web && git add -A && git commit -m 'Rename the site'",
        "Rename the site",
    ),
    (
        "rm -rf web/node_modules && cd web && npm ci --no-audit",
        "added 1 package",
    ),
    ("git rebase --force-rebase main", "Successfully rebased"),
    ("git push -u origin slugs", "set up to track"),
    (
        "git switch main && git merge --no-ff slugs -m 'Merge slugs'",
        "Merge made",
    ),
    (
        "find . -name __pycache__ -not -path './.venv/*' | xargs rm -rf",
        "",
    ),
    (".venv/bin/python -m unittest && git tag v1", "OK"),
    (
        "git push --follow-tags && git branch -d slugs",
        "Deleted branch",
    ),
];

/// Returns the address of a proxy that answers every request with the file of that name.
fn serve_registry(world: &World) -> String {
    let (server, folder) = (
        tiny_http::Server::http("127.0.0.1:0").unwrap(),
        world.path("../home/registry"),
    );
    let address = format!("http://{}", server.server_addr());
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let file =
                std::fs::read(folder.join(request.url().rsplit('/').next().unwrap())).unwrap();
            _ = request.respond(tiny_http::Response::from_data(file));
        }
    });
    address
}

/// Makes the day's project, with the config that `init` writes. Returns the variables that lead to its registry.
pub fn set_up(world: &World) -> [(&'static str, String); 2] {
    for (name, text) in FILES {
        world.write(name, text);
    }
    world.run(&["init"]).exits(0);
    world.sh(SETUP);
    [
        ("http_proxy", serve_registry(world)),
        ("no_proxy", "127.0.0.1".into()),
    ]
}

/// `run` has the agent run a line. It returns all that the model is told, and whether the line has worked.
pub fn play(mut run: impl FnMut(&str) -> (String, bool)) {
    for (line, shown) in STEPS {
        let line = line.replace("REGISTRY", REGISTRY);
        let (mut said, mut has_worked) = run(&line);
        // A model follows the hint, and tries again.
        if !has_worked {
            if !said.contains("command again") {
                run(&request_in(&said));
            }
            (said, has_worked) = run(&line);
        }
        assert!(has_worked, "{line}: {said}");
        assert_has(said, shown);
    }
}

pub fn request_in(said: &str) -> String {
    let (_, rest) = said
        .split_once("run `wireward request ")
        .unwrap_or_else(|| panic!("no request in {said}"));
    format!("wireward request {}", rest.split('`').next().unwrap())
}
