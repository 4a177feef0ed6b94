//! The commands that destroy what lies beyond the project's files: databases, volumes and infrastructure.

use super::findings::Findings;
use super::words::{after, has_option};
use crate::call::shell::Word;
use crate::text::is_among;

const DATA: &str = "deletes a database's data";
const VOLUMES: &str = "deletes containers' data";
const CLUSTER: &str = "deletes resources of a cluster";
const INFRASTRUCTURE: &str = "destroys infrastructure";
const OBJECTS: &str = "deletes stored objects";
const PUBLISHED: &str = "deletes something that others rely on";
const MACHINE: &str = "deletes data or settings of this machine";

const CONTAINERS: &str = "docker podman nerdctl";

/// Each row has the programs, the words as [`after`] reads them, and the options of which it takes one, if any.
#[rustfmt::skip]
const USES: &[(&str, &str, &str, &str)] = &[
    // Databases, and the tools that migrate them.
    ("dropdb pg_dropcluster pg_resetwal", "", "", DATA),
    ("pg_restore", "", "-c --clean", DATA),
    ("mysqladmin mariadb-admin", "… drop", "", DATA),
    ("mongorestore mongoimport", "", "--drop", DATA),
    ("etcdctl", "del", "--prefix --from-key", DATA),
    ("prisma", "migrate reset", "", DATA),
    ("prisma", "db push", "--force-reset --accept-data-loss", DATA),
    ("drizzle-kit", "push|push:*", "--force", DATA),
    ("knex", "migrate:rollback", "--all", DATA),
    ("sequelize sequelize-cli", "db:drop|db:migrate:undo:all", "", DATA),
    ("typeorm typeorm-ts-node-commonjs typeorm-ts-node-esm mikro-orm", "schema:drop|schema:fresh|migration:fresh", "", DATA),
    ("rails rake", "… db:drop*|db:reset*|db:purge*|db:migrate:reset|db:schema:load*|db:truncate_all|db:seed:replant", "", DATA),
    ("manage.py django-admin django", "flush|reset_db|reset_schema", "", DATA),
    ("manage.py django-admin django", "migrate … zero", "", DATA),
    ("alembic flask", "… downgrade base", "", DATA),
    ("artisan", "migrate:fresh|migrate:reset|migrate:refresh|db:wipe", "", DATA),
    ("console", "doctrine:database:drop|doctrine:schema:drop", "", DATA),
    ("mix", "… ecto.drop|ecto.reset", "", DATA),
    ("sqlx diesel supabase", "database|db drop|reset", "", DATA),
    ("dotnet", "ef database drop", "", DATA),
    ("dbmate migrate goose", "… drop|reset", "", DATA),
    ("flyway", "… clean", "", DATA),
    ("liquibase", "… drop-all|dropAll", "", DATA),
    ("atlas", "schema clean", "", DATA),
    ("kafka-topics kafka-topics.sh", "", "--delete", DATA),

    // Containers and virtual machines.
    (CONTAINERS, "volume rm|remove|prune", "", VOLUMES),
    (CONTAINERS, "system prune|reset", "", VOLUMES),
    (CONTAINERS, "compose down|rm", "-v --volumes", VOLUMES),
    (CONTAINERS, "rm", "-v --volumes", VOLUMES),
    (CONTAINERS, "container rm|remove", "-v --volumes", VOLUMES),
    (CONTAINERS, "stack|service|machine rm|remove|down|reset", "", CLUSTER),
    ("docker-compose podman-compose", "down|rm", "-v --volumes", VOLUMES),
    ("kubectl oc", "delete|drain", "", CLUSTER),
    ("kubectl oc", "replace|apply", "--force --prune", CLUSTER),
    ("helm", "uninstall|delete|del|un", "", CLUSTER),
    ("helmfile", "destroy|delete", "", CLUSTER),
    ("kind minikube eksctl kops colima multipass", "delete", "", CLUSTER),
    ("k3d argocd", "cluster|app delete", "", CLUSTER),
    ("vagrant virsh", "destroy|undefine|vol-delete", "", INFRASTRUCTURE),

    // Infrastructure.
    ("terraform tofu terragrunt", "destroy", "", INFRASTRUCTURE),
    ("terragrunt", "run|run-all destroy", "", INFRASTRUCTURE),
    ("terraform tofu terragrunt", "… apply", "-destroy -auto-approve", "may destroy infrastructure"),
    ("terraform tofu terragrunt", "state|workspace rm|push|delete", "", "discards the record of infrastructure"),
    ("pulumi cdk cdktf", "destroy|down", "", INFRASTRUCTURE),
    ("pulumi", "stack|state rm|delete", "", "discards the record of infrastructure"),
    ("serverless sls sst sam vercel", "remove|rm|delete", "", INFRASTRUCTURE),
    ("aws", "s3 rm|rb", "", OBJECTS),
    ("aws", "s3 sync", "--delete", OBJECTS),
    ("aws", "… delete-*|terminate-*|purge-*|batch-delete-*|schedule-key-deletion", "", INFRASTRUCTURE),
    ("gcloud az doctl hcloud linode-cli wrangler turso neonctl pscale railway", "… delete|destroy|delete-batch|purge", "", INFRASTRUCTURE),
    ("gcloud", "storage rm", "", OBJECTS),
    ("gsutil bq s3cmd azcopy mc", "rm|rb|del|remove", "", OBJECTS),
    ("gsutil", "rsync", "-d", OBJECTS),
    ("rclone", "purge|delete|sync", "", OBJECTS),
    ("fly flyctl heroku firebase netlify", "… destroy|*:destroy|*:delete|*:remove|pg:reset", "", INFRASTRUCTURE),
    ("vault", "… destroy|delete|disable", "", DATA),

    // What has been published, and this machine.
    ("npm pnpm", "unpublish", "", PUBLISHED),
    ("cargo gem", "yank", "", PUBLISHED),
    ("gh glab", "repo|release|secret|issue|gist|project delete", "", PUBLISHED),
    ("gh glab", "api … DELETE|-XDELETE|--method=DELETE", "", PUBLISHED),
    ("crontab", "", "-r", MACHINE),
    ("zfs zpool", "destroy|rollback", "", MACHINE),
    ("lvremove vgremove pvremove userdel", "", "", MACHINE),
    ("diskutil", "erase*|zeroDisk|secureErase|partitionDisk", "", MACHINE),
];

pub(super) fn programs() -> impl Iterator<Item = &'static str> {
    USES.iter()
        .filter_map(|(programs, ..)| programs.split(' ').next())
}

pub(super) fn find_danger(program: &str, words: &[Word], found: &mut Findings) {
    let fitting = USES.iter().find(|(programs, pattern, options, _)| {
        is_among(programs, program)
            && after(pattern, words).is_some()
            && (options.is_empty() || has_option(options, words))
    });
    if let Some((.., how)) = fitting {
        let wants_help = words
            .last()
            .is_some_and(|last| matches!(last.text.as_str(), "help" | "-h"));
        found.destroys_if(
            !wants_help && !has_option("--help --dry-run --dryrun", words),
            how,
        );
    }
}
