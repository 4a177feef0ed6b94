//! The table of programs. To add one, add a row; `OptionSpec` explains the notation of its options.
//!
//! A row must hold for the GNU, BSD and BusyBox versions of its program alike.
//! It lists the options that are safe. With any other option, no preset allows the command. Be exact
//! about which options take a value, and name every file that the program reads or writes.

use super::row::Operands::{
    AnyWords, Custom, InputOutput, None, Read, Risky, Subcommand, Text, Write,
};
use super::row::{Row, destroys, edits, other, reads};
use super::{file_commands as files, git, network, search, sed, text_commands as text};
use crate::text::is_among;

/// These only print their version when `--version` is their one argument. A toolchain that a project can choose or
/// extend, such as cargo, go, npm or pytest, runs that project's code even then.
pub(super) const ANSWERS_VERSION: &str = "bash cc clang cmake curl g++ gcc gh git java make node perl php pip pip3 python \
    python3 rg ruby";

/// Every version of these takes options after its operands too.
pub(super) const SORT_THEIR_WORDS: &str = "diff fd find grep jq rg tree";

/// Whether no option of the program writes or runs anything, so that a computed word can do no harm.
pub(super) fn has_only_harmless_options(name: &str) -> bool {
    let harmless = "basename cat cd cut dirname du grep head ls nl readlink realpath seq sha256sum stat tail tr wc which";
    is_among(harmless, name)
}

const GIT_DIFF: &str = "-# -p|-u|--patch -s|--no-patch -U|--unified? -M|--find-renames? -C|--find-copies? -B? -abwzRW \
    -S= -G= --raw --stat? --numstat --shortstat --dirstat? --summary --compact-summary --name-only --name-status \
    --diff-filter= --cached --staged --merge-base --check --color? --no-color --color-words? --word-diff? \
    --color-moved? --ignore-all-space --ignore-space-change --ignore-blank-lines --ignore-cr-at-eol --minimal \
    --patience --histogram --no-renames --no-prefix --no-ext-diff --no-textconv --binary --full-index --relative? \
    --exit-code --quiet --submodule? --function-context -n|--max-count= --skip= --since|--after= --until|--before= \
    --author= --committer= --grep= -iEFPgcmt -L= --all --all-match --invert-grep --branches? --tags? --remotes? --not \
    --oneline --graph --decorate? --no-decorate --pretty? --format? --date= --abbrev? --abbrev-commit --follow \
    --reverse --merges --no-merges --first-parent --left-right --cherry-pick --topo-order --date-order --ancestry-path \
    --full-history --source --parents --count --no-walk? --simplify-by-decoration !--output> !--no-index";

#[rustfmt::skip]
pub(super) const TABLE: &[Row] = &[
    // The shell's own commands.
    reads("cd", Text, "-LP"),
    reads("pushd, popd", Text, ""),
    reads("pwd", None, "-LP"),
    reads("echo", AnyWords, ""),
    reads("true, false, :", AnyWords, ""),
    reads("exit", Text, ""),
    reads("printf", Custom(text::printf), ""),
    reads("test, [", Custom(text::test), "-abcdefghklnoprstuwxzGLNOS -q"),
    reads("set", Custom(text::set), "-euxv -o="),
    reads("read", Custom(text::read), "-r -d="),
    reads("type", Text, "-apPt"),
    reads("command", Text, "-vV"),
    reads("sleep", Text, ""),
    other("source, .", Risky(text::run_script), ""),

    // Looking at the machine.
    reads("date", Custom(text::date), "-u|--utc -R -I|--iso-8601? --rfc-3339= -d|--date= -r="),
    reads("uname", None, "-asnrvmpio"),
    reads("whoami, arch, nproc, uptime, tty", None, ""),
    reads("hostname", None, "-fsI"),
    reads("id, groups", Text, "-ugGn"),
    reads("which, whereis", Text, "-a"),
    reads("df", Read, "-ahHiklmPT"),
    reads("free", None, "-bghkmt"),
    reads("ps", Custom(text::ps), "-aAefFHlwx -o= -p= -u? -C= --sort= --forest --no-headers"),
    reads("pgrep", Text, "-acfilnox -u= -P="),
    reads("seq", Text, "-# -w -s= -f="),

    // Listing files.
    reads("ls", Text, "-1aAbBcCdfFgGhHiklLmnNopqQrRsStuUvxX --all --almost-all --human-readable --recursive --reverse \
        --directory --classify? --color? --sort= --time= --time-style= --full-time --group-directories-first -I|--ignore="),
    reads("tree", Text, "-adfFhiplrstCDJn -L% -I+ -P+ --dirsfirst --noreport --prune --du --charset= !-o+"),
    reads("stat", Text, "-Lft -c|--format= --printf="),
    reads("du", Text, "-abchkLmsx -d|--max-depth= --apparent-size --exclude="),
    reads("basename", Text, "-a -s="),
    reads("dirname", Text, ""),
    reads("realpath, readlink", Text, "-efmnqs --relative-to="),
    reads("find", Risky(search::find), ""),
    reads("fd, fdfind", Text, "-0aFgHiILpsu -e|--extension= -t|--type= -d|--max-depth= -E|--exclude= --hidden --no-ignore --glob"),

    // Reading files.
    reads("cat", Read, "-AbeEnstTuv --number"),
    reads("head", Read, "-# -qvz -n|--lines% -c|--bytes%"),
    reads("tail", Read, "-# -qvzfF -n|--lines% -c|--bytes%"),
    reads("tac, rev", Read, ""),
    reads("nl", Read, "-p -b= -n= -w= -s= -v= -i="),
    reads("wc", Read, "-clLmw --lines --words --bytes --chars"),
    reads("cut", Read, "-sz -b= -c|--characters= -d|--delimiter= -f|--fields= --complement --output-delimiter="),
    reads("paste", Read, "-s -d="),
    reads("comm", Read, "-123"),
    reads("join", Read, "-i -1= -2= -a= -t= -v= -o="),
    reads("column", Read, "-tx -s= -c="),
    reads("fold, fmt, expand", Read, "-s -w%"),
    reads("tr", Text, "-cCdst"),
    reads("sort", Read, "-bcCdfghiMnrRsuVz -k|--key= -t|--field-separator= --reverse --unique --numeric-sort -o|--output>"),
    reads("uniq", InputOutput, "-cdDiu --count -f% -s% -w%"),
    reads("cmp", Read, "-bls"),
    reads("diff", Custom(search::diff), "-abBciqstwyZ -u -p -N|--new-file -r|--recursive -U% -C% \
        -W% -x|--exclude= --unified? --brief --color? --side-by-side"),
    reads("file", Read, "-bhiL --mime --mime-type"),
    reads("strings", Read, "-a -n% -t="),
    reads("od", Read, "-abcdovx -A= -t= -N= -j= -w?"),
    reads("hexdump", Read, "-Ccvx -n= -s="),
    reads("xxd", InputOutput, "-bpu -c+ -g+ -l+ -s+"),
    reads("base64, base32", Read, "-d|--decode -w%"),
    reads("sha256sum, sha1sum, sha512sum, md5sum, b2sum, cksum", Read, "-bt"),
    reads("shasum", Read, "-a="),
    reads("zcat, bzcat, xzcat", Custom(text::decompress), ""),
    reads("grep, egrep, fgrep", Custom(search::grep), "-# -abcEFGhHiIlLnoPqsTvwxzZ -r|--recursive \
        -R|--dereference-recursive -e|--regexp= -f|--file< -A|--after-context% -B|--before-context% -C|--context% \
        -m|--max-count% !-d|--directories= --include= --exclude= --exclude-dir= --color|--colour? --line-number \
        --ignore-case --invert-match --count --word-regexp --only-matching --files-with-matches --files-without-match \
        --extended-regexp --fixed-strings --perl-regexp --no-filename --with-filename --quiet --null --line-buffered \
        --binary-files="),
    reads("rg", Custom(search::ripgrep), "-0abcFHiIlnNopPqsSUvwx -u -.|--hidden -L|--follow --no-ignore \
        --no-ignore-vcs -e|--regexp= -f|--file< -g|--glob= -t|--type= -T|--type-not= -A|--after-context% \
        -B|--before-context% -C|--context% -m|--max-count% -M|--max-columns= -d|--max-depth= -r|--replace= --files \
        --json --vimgrep --stats --color= --sort= --heading --no-heading --line-number --no-line-number --column \
        --ignore-case --smart-case --fixed-strings --word-regexp --invert-match --only-matching --count \
        --count-matches --files-with-matches --multiline --pcre2 --no-filename --with-filename --no-messages !--iglob="),
    other("ag, ack", Custom(search::other_searcher), ""),
    reads("sed", Custom(sed::examine), "-n|--quiet|--silent -E|-r|--regexp-extended -suz -e|--expression= -i|--in-place? !-f|--file<"),
    reads("awk, gawk, mawk", Custom(text::awk), "-F= -v= !-f<"),
    reads("jq", Custom(text::jq), "-acCejMnrRsS --raw-output --compact-output --slurp --sort-keys \
        --null-input --tab --indent= --arg== --argjson== !-f<"),
    other("less, more, bat, view, vi, vim, nano, iconv, yq, zless", Read, ""),

    // Changing files.
    edits("touch", Write, "-acm -d= -t= -r="),
    edits("mkdir", Custom(files::make_folder), "-p|--parents -v -m="),
    edits("rmdir", Write, "-v"),
    edits("tee", Write, "-a|--append"),
    edits("truncate", Write, "-c -s|--size="),
    edits("rm", Risky(files::remove), "-r|-R|--recursive -f|--force -d -v|--verbose"),
    edits("unlink", Risky(files::remove), ""),
    edits("cp", Custom(files::copy), "-r|-R|--recursive -a|--archive -f|--force -npuvLP -T|--no-target-directory -t|--target-directory="),
    edits("mv", Custom(files::rename), "-f|--force -nuv -T|--no-target-directory -t|--target-directory="),
    edits("ln", Custom(files::link), "-s|--symbolic -fnv"),
    edits("chmod", Custom(files::change_mode), "-R|--recursive -v -wx"),
    other("chown, chgrp", Custom(files::change_mode), "-R|--recursive"),
    other("install", Custom(files::copy), "-m= -o= -g= -t|--target-directory="),
    other("rsync, scp", Risky(network::remote_copy), "-r|--recursive -a|--archive -e= -P --delete"),
    other("dd", Custom(files::dd), ""),
    other("tar", Custom(files::tar), "-c|--create -x|--extract -f|--file= -C|--directory= --exclude="),
    other("zip", Custom(files::zip), ""),
    other("gzip, gunzip, bzip2, xz, zstd", Custom(files::rewrite), "-c|--stdout"),
    other("perl", Custom(text::perl), "-e= -E= -i? -M= -I="),
    other("sh, bash, dash, zsh, ksh, ash, fish", Risky(text::run_script), "-o="),
    other("shred", Risky(files::shred), "-n= -s="),
    destroys("mkfs, mke2fs, mkswap, wipefs, blkdiscard", "can erase a disk"),
    other("fdisk, sfdisk, sgdisk, parted", Risky(files::partition), "-l|--list -p|--print"),
    destroys("shutdown, reboot, halt, poweroff", "stops the machine"),

    // The network.
    other("curl", Custom(network::curl), "-fGIiLsSv --fail --silent --location --compressed \
        -O|--remote-name -o|--output> -D|--dump-header> -T|--upload-file< -X|--request= -H|--header= \
        -d|--data= --data-binary= --data-raw= --data-urlencode= --json= -F|--form= -u|--user= -A= \
        -m|--max-time= -w= --retry= --connect-timeout= --url= !-K|--config< !-x|--proxy="),
    other("wget", Custom(network::wget), "-cq -O|--output-document= -T= -t= --header= --post-file< !-i|--input-file<"),
    other("ssh, sftp, nc, ncat, telnet, ping", Custom(network::connect), "-nqtTvz -c= -i= -l= -p= -w="),

    // Git.
    other("git", Subcommand, "-C= -P|--no-pager --no-optional-locks !-c= !--git-dir= !--work-tree= !--namespace= \
        !--config-env= !--attr-source="),
    reads("git status", Text, "-s|--short -b|--branch -vz --long --porcelain? -u|--untracked-files? --ignored?"),
    reads("git diff", Custom(git::diff), GIT_DIFF),
    reads("git log, git whatchanged", Custom(git::log), GIT_DIFF),
    reads("git show", Custom(git::show), GIT_DIFF),
    reads("git rev-list", Text, GIT_DIFF),
    reads("git shortlog", Text, "-sne --summary --numbered --all --no-merges --since="),
    reads("git blame", Custom(git::show), "-elstw -L= -M? -C? --date= --porcelain --line-porcelain"),
    reads("git cat-file", Custom(git::show), "-epst"),
    reads("git grep", Custom(git::grep), "-cEFhHiIlLnoPqvwW -e= -A= -B= -C= --cached --untracked \
        --line-number --ignore-case --name-only --heading"),
    reads("git ls-files", Text, "-cdimostuz --cached --deleted --ignored --modified --others \
        --stage --exclude-standard --error-unmatch --full-name"),
    reads("git ls-tree", Text, "-dlrtz --name-only --full-tree"),
    reads("git rev-parse", Text, "-q --verify --short? --abbrev-ref? --symbolic-full-name \
        --show-toplevel --show-prefix --git-dir --git-common-dir --is-inside-work-tree"),
    reads("git describe", Text, "--all --tags --always --long --contains --exact-match --abbrev? --match="),
    reads("git merge-base", Text, "-a --is-ancestor --fork-point"),
    reads("git show-ref, git for-each-ref, git name-rev, git cherry", Text, "-v --heads --tags --format= --sort= --count="),
    reads("git check-ignore", Text, "-qv"),
    reads("git config", Custom(git::config), "-l|--list --get --get-all --get-regexp --global --local --show-origin"),
    reads("git remote", Subcommand, "-v|--verbose"),
    reads("git remote get-url", Text, "--push"),
    reads("git reflog", Subcommand, "-# -n= --date= --all"),
    reads("git reflog show", Text, "-# -n= --date= --all"),
    reads("git branch", Risky(git::branch), "-a|--all -r|--remotes -v|--verbose -l|--list --show-current --contains= \
        --merged? --no-merged? --sort= --format= !-d|--delete !-D !-f|--force !-m|--move !-M !-c|--copy !-C !-u|--set-upstream-to="),
    reads("git tag", Risky(git::tag), "-l|--list -n? --sort= --contains= --points-at= -a -m= !-d|--delete !-f|--force"),
    reads("git stash list, git stash show", Text, GIT_DIFF),
    other("git worktree", Subcommand, ""),
    reads("git worktree list", None, "--porcelain"),
    edits("git add", Custom(git::add), "-A|--all -u|--update -N|--intent-to-add -nv"),
    edits("git commit", Text, "-a|--all -m|--message= -F|--file< -qsv --signoff --amend --no-edit \
        --allow-empty --fixup= --author= !-n|--no-verify"),
    edits("git stash", Subcommand, "-u|--include-untracked -k|--keep-index -q -m|--message="),
    edits("git stash push, git stash save", Text, "-u|--include-untracked -k|--keep-index -q -m|--message="),
    edits("git stash pop, git stash apply", Text, "-q --index"),
    edits("git switch", Risky(git::switch), "-c|--create= -d|--detach -q -t|--track? !-C|--force-create= !-f|--discard-changes|--force"),
    edits("git checkout", Risky(git::checkout), "-b= -q --detach -t|--track? !-B= !--orphan= \
        !-f|--force !-p|--patch !--pathspec-from-file= !--conflict= !-2|--ours !-3|--theirs !-m|--merge \
        !-U|--unified= !--inter-hunk-context="),
    edits("git restore", Risky(git::restore), "-S|--staged -q -W|--worktree -s|--source= \
        !-p|--patch !--pathspec-from-file= !--conflict= !-U= !-h|--help"),
    edits("git reset", Risky(git::reset), "-q --soft --mixed !--hard !--merge !--keep"),
    edits("git rm", Risky(git::remove), "-rq --cached -n|--dry-run !-f|--force"),
    edits("git mv", Custom(files::rename), "-v"),
    edits("git merge, git cherry-pick, git revert", Risky(git::integrate), "-qx -m= --ff-only \
        --no-ff --no-edit --no-commit --squash --continue !--abort !--skip !-s|--strategy= !-X="),
    other("git rebase, git am", Risky(git::integrate), "--onto= --abort --skip -x|--exec="),
    other("git clean", Risky(git::clean), "-dxX -f|--force -n|--dry-run -e|--exclude="),
    other("git push, git send-pack", Risky(git::push), "-u|--set-upstream -f|--force -d|--delete -n|--dry-run \
        -o|--push-option= --force-with-lease? --mirror --prune --repo= --tags --no-verify"),
    other("git clone, git fetch, git pull, git ls-remote", Custom(network::git_remote), "-b|--branch= --depth="),
    other("git submodule", Subcommand, "-q|--quiet"),
    other("git worktree remove, git submodule deinit, git submodule update", Risky(git::overwrite_files), "-f|--force"),
    other("git checkout-index, git read-tree", Risky(git::overwrite_files), "-f|--force --reset -u"),
    other("git gc", Risky(git::collect_garbage), "--prune?"),
    destroys("git stash drop", "discards stashed work"),
    destroys("git stash clear", "discards stashed work"),
    destroys("git reflog expire, git reflog delete, git reflog drop, git prune", "removes the means to recover lost commits"),
    destroys("git filter-branch, git filter-repo", "rewrites the repository's history"),
    other("git update-ref", Risky(git::update_reference), "-d|--delete -m="),

    // Toolchains. Most of them load a project's config or code, and so are never read-only.
    other("cargo", Subcommand, "-q|--quiet -v|--verbose --locked --offline --frozen --color= !--config= !-Z= !-C="),
    other("npm", Subcommand, "-s|--silent"),
    other("npm install, npm i, npm add", Text, "-g|--global -D|--save-dev"),
    other("npm run, npm run-script", Subcommand, "-s|--silent"),
    other("npm test, npm t", Text, ""),
    other("pip, pip3", Subcommand, "-q"),
    reads("pip list", None, "-e -l --format= --user"),
    reads("pip show", Text, "-f|--files -v"),
    reads("pip check", None, ""),
    other("go", Subcommand, ""),

    // Services. What destroys their data is in `services`.
    other("docker, podman", Subcommand, "!-H|--host= !-c|--context="),
    reads("docker ps, docker images", Text, "-a|--all -q|--quiet -f|--filter= --format= --no-trunc"),
    reads("docker logs", Text, "-t -n|--tail= --since="),
    other("kubectl", Subcommand, "-n|--namespace= !--context= !--kubeconfig="),
    other("helm", Subcommand, "-n|--namespace="),
    other("terraform, tofu, pulumi", Subcommand, ""),
    other("gh", Subcommand, ""),
    other("aws", Subcommand, "--profile= --region="),
];
