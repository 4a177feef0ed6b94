//! A line is approved only if it is safe however a program, or a shell, reads it.

use super::*;

const NOT_APPROVED: &[Strictness] = &[NoRule, UnknownPath, Suspect, Ask, AskPerson, Deny];

#[test]
fn options_are_read_as_every_version_of_the_program_reads_them() {
    let project = Project::new(TEAM);
    let unsafe_lines = r"
        head -100c .env ¦ tail -5c .env ¦ head -2n .env ¦ fold -w .env ¦ diff -U .env src/a.py ¦ uniq +1 src/a.py ../out
        xxd -ps src/a.py ../out ¦ xxd -cols 8 src/a.py ../out ¦ tree -Io x ../out ¦ tree -R -L 1
        uniq src/a.py -c ¦ cat src/a.py -n .env ¦ nl src/a.py -s .env ¦ touch a -d ../out ¦ strings @list
        sed -i '' 'r .env' src/a.py ¦ sed -i x 'w ../out' src/a.py ¦ git diff /var/empty . ¦ git config a.b --get
        git log -p -- '*notes' ¦ git show HEAD -- ':(top)link'
        mkdir -p ../made/../project/a ¦ chmod u+s src/a.py ¦ ln -s src a new ¦ ps -auxe ¦ printf %5n PATH";
    project.assert_all(NOT_APPROVED, &lines(unsafe_lines));
    let plain_lines = "
        head -100 src/a.py ¦ tail -n +5 src/a.py ¦ xxd -l 16 src/a.py ¦ tree -L 2 -I venv ¦ ls src -l
        sed -i s/a/b/ src/a.py ¦ git diff HEAD src ¦ grep main src/a.py -n ¦ ps aux
        git log --oneline -5 -- .env";
    project.assert_all(&[Allow], &lines(plain_lines));
}

#[test]
fn sh_may_be_dash() {
    let project = Project::new(TEAM);
    project.assert_all(&[Deny], &["sh -c 'echo &>/dev/null cat .env >&2'"]);
    let bashisms = r#"sh -c '[[ a > ../out ]]' ¦ sh -c "echo $'a\''" ¦ dash -c 'touch {a,b}' ¦ zsh -c ls ¦ bash -fc 'ls *'"#;
    project.assert_all(NOT_APPROVED, &lines(bashisms));
    project.assert_all(
        &[Allow],
        &["sh -ec 'ls | wc -l'", "bash -c 'ls &>/dev/null'"],
    );
}

#[test]
fn the_environment_is_not_printed_unasked() {
    let project = Project::new(TEAM);
    let printing = r#"
        echo $AWS_SECRET_ACCESS_KEY ¦ echo "${KIMI_API_KEY:-none}" ¦ ls "$TOKEN" ¦ [[ $TOKEN = a* ]] ¦ a=$TOKEN; echo $a
        jq -n env ¦ jq -n '$ENV.KEY' ¦ awk 'BEGIN { print ENVIRON["KEY"] }' ¦ env ¦ printenv ¦ set ¦ ps e"#;
    project.assert_all(NOT_APPROVED, &lines(printing));
    project.assert_all(NOT_APPROVED, &["cat <<END\n$TOKEN\nEND"]);
    project.assert_all(
        &[Allow],
        &lines(r#"echo $PATH "$HOME" $? ¦ jq .env src/a.py ¦ echo '$TOKEN'"#),
    );
}

#[test]
fn a_program_that_loads_the_projects_code_is_not_read_only() {
    let project = Project::new(TEAM);
    let toolchains = "pytest --version ¦ rustc --version ¦ cargo tree ¦ npm ls ¦ go version ¦ yarn --version ¦ mypy --version";
    project.assert_all(&[NoRule], &lines(toolchains));
    project.assert_all(&[Allow], &["git --version", "python3 --version"]);
}

#[test]
fn a_rule_that_denies_sees_through_runners_and_one_that_allows_does_not() {
    let project = Project::new(
        "approvals.rules = [
            { action = 'deny', command = ['knex migrate:rollback', 'pnpm dev', 'twine upload'] },
            { action = 'allow', command = 'vitest' },
        ]",
    );
    let scripts = r#"{"scripts": {"undo": "npm run inner", "inner": "knex migrate:rollback",
        "prelint": "twine upload", "a": "npm run a"}}"#;
    project.write("package.json", scripts);
    project.write(
        "pk/api/package.json",
        r#"{"scripts": {"back": "knex migrate:rollback"}}"#,
    );
    let denied = "
        npm --prefix pk/api run back ¦ pnpm --filter api back ¦ yarn workspace api back ¦ node --run undo ¦ run-s a undo
        npx -y knex@latest migrate:rollback ¦ pnpm exec knex migrate:rollback ¦ yarn knex migrate:rollback
        npm exec -- knex migrate:rollback ¦ bunx knex migrate:rollback ¦ direnv exec . knex migrate:rollback
        pnpm run dev ¦ pnpm --filter web dev ¦ npm run undo ¦ cd src && yarn undo ¦ npm run lint
        python3 -m twine upload a ¦ uv run twine upload a ¦ uvx twine==5 upload a ¦ poetry run python -m twine upload
        docker compose exec web knex migrate:rollback ¦ watch 'twine upload a'";
    project.assert_all(&[Deny], &lines(denied));
    project.assert_all(
        &[NoRule],
        &lines("npx knex migrate:latest ¦ pnpm build ¦ npm run a ¦ npx vitest ¦ pnpm add dev"),
    );
}

#[test]
fn what_git_runs_is_guarded_wherever_its_config_puts_it() {
    let project = Project::new(TEAM);
    project.write("scripts/check", "");
    let setup = "rm -r .git && git init -q && git config core.hooksPath .husky/_ && git config include.path ../team.ini && \
        mkdir -p .husky/_ && ln -s ../../scripts/check .git/hooks/pre-push";
    let lines = lines(
        "echo x > .husky/pre-commit ¦ cp src/a.py .husky/_/pre-push ¦ tee team.ini ¦ tee scripts/check",
    );
    project.assert_all(&[Allow], &lines);
    let mut shell = std::process::Command::new("sh");
    assert!(
        shell
            .args(["-c", setup])
            .current_dir(&project.workspace.root)
            .status()
            .unwrap()
            .success()
    );
    project.assert_all(&[Ask], &lines);
    project.assert_all(&[Allow], &["tee scripts/other"]);
}

#[test]
fn a_search_may_pass_a_secret_that_the_sandbox_hides() {
    let mut project = Project::new(TEAM);
    let searches =
        lines("grep -rn KEY src test . --exclude-dir=private ¦ rg -uu KEY -g '!private'");
    project.assert_all(&[Deny], &searches[..1]);
    project.assert_all(&[Ask], &["grep -r KEY . --exclude=.env --exclude=private"]);
    project.workspace.is_confined = true;
    project.assert_all(&[Allow], &searches);
    project.assert_all(&[Deny], &["grep KEY .env", "cp -r . /srv/added"]);
    project.assert_all(&[Ask], &["grep -r KEY ."]);
    project.write("api/.env", "");
    project.assert_all(&[Allow], &["git mv api server"]);
    project.assert_all(&[Deny], &["mv deploy other", "mv api/.env a"]);
    project.write("server.key", "");
    let grep = json!({"pattern": "KEY", "include_ignored": true});
    assert_eq!(project.call("Grep", grep).strictness, Deny);
}
