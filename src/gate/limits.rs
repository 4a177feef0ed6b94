//! Turning a limit of the sandbox into a question: when the model requests it, and when a running command waits at it.

use super::Gate;
use super::link::CallerLink;
use super::question::Limit;
use super::snapshot::ConfigSnapshot;
use crate::call::ToolCall;
use crate::call::request::{BadRequest, LimitRequest, Wanted};
use crate::config::Grant;
use crate::engine::EngineTraits;
use crate::policy::{Decision, Facts, HostVerdict, Occasion, Ruling, Strictness, Workspace};
use crate::sandbox::{Advice, Confinement, Origin, Sandbox};

/// What comes of a `wireward request`.
pub(super) enum Review {
    Ask(Limit),
    /// Commands can do that already.
    Needless,
    Refused {
        reason: String,
        config: Option<String>,
    },
}

/// This reads the disk, and may search a whole folder.
pub(super) fn review(
    request: Result<LimitRequest, BadRequest>,
    sandbox: &Sandbox,
    confinement: &Confinement,
    config: &ConfigSnapshot,
    workspace: &Workspace,
) -> Review {
    let refuse = |reason| Review::Refused {
        reason,
        config: None,
    };
    let LimitRequest { wanted, why } = match request {
        Ok(request) => request,
        Err(error) => return refuse(error.to_string()),
    };
    let is_file = matches!(wanted, Wanted::Write { is_file: true, .. });
    let grant = match grant_for(wanted, confinement, config, workspace) {
        Ok(Some(grant)) if !workspace.grants.contains(&grant) => grant,
        Ok(_) => return Review::Needless,
        Err(reason) => return refuse(reason),
    };
    let permissions = &sandbox.permissions;
    if !config.policy.honours(&grant) {
        return refuse(format!("The system policy does not let the agent {grant}"));
    }
    if !permissions.asks() {
        let advice = Advice::new(
            format!("Nobody is asked here to let the agent {grant}."),
            Some(grant),
            &config.limits,
        );
        return Review::Refused {
            reason: advice.text(false),
            config: advice.config(),
        };
    }
    if let Some(reason) = permissions.grants.refusal_of(&grant) {
        return refuse(
            format!(
                "The user has not approved this, and is not asked again in this turn. {reason}"
            )
            .trim_end()
            .into(),
        );
    }
    Review::Ask(Limit {
        command: permissions.line_that_met(&grant),
        grant,
        why,
        is_file,
        is_mid_command: false,
    })
}

fn grant_for(
    wanted: Wanted,
    confinement: &Confinement,
    config: &ConfigSnapshot,
    workspace: &Workspace,
) -> Result<Option<Grant>, String> {
    let for_path = |path: &std::path::Path, is_write| {
        confinement
            .grant_for(path, is_write)
            .map_err(|cause| format!("{} cannot be granted, because {cause}.", path.display()))
    };
    match wanted {
        Wanted::Read(path) => for_path(&path, false),
        Wanted::Write { path, .. } => for_path(&path, true),
        Wanted::Port(port) => Ok((!config.limits.has_port(port)).then_some(Grant::Port { port })),
        Wanted::Outside { line, folder } => {
            let unconfined = Workspace {
                is_confined: false,
                ..workspace.clone()
            };
            match config
                .policy
                .judge(&ToolCall::shell_in(&line, &folder), &unconfined)
            {
                Ruling {
                    strictness: Strictness::Deny,
                    reason,
                } => Err(reason),
                _ => Ok(Some(Grant::Outside {
                    line,
                    folder: workspace.name_of(&folder),
                })),
            }
        }
    }
}

impl Gate {
    /// Puts a running command's question to a person. The answer goes into the session's grants.
    pub async fn answer_sandbox(
        &self,
        grant: Grant,
        origin: Origin,
        engine: EngineTraits,
        link: &CallerLink,
    ) -> Decision {
        let config = self.config();
        let reason = match &grant {
            Grant::Host { host } => match config.policy.host(host, &[]) {
                HostVerdict::Asked { rule, .. } => {
                    format!("The rule at {} asks for approval.", rule.source)
                }
                _ => String::new(),
            },
            _ => String::new(),
        };
        let facts = Facts {
            occasion: Occasion::ApprovalRequest,
            asking: self.asking(),
            veto: config.veto(),
            rules: Ruling {
                strictness: Strictness::OnlyPerson,
                reason,
            },
            ..Facts::about(Some(ToolCall::shell(&origin.line).into()))
        };
        let limit = Limit {
            grant,
            command: Some(origin.line),
            why: String::new(),
            is_file: false,
            is_mid_command: true,
        };
        self.ask(
            self.question_at(limit, &origin.call_id, &facts, engine),
            facts,
            link,
        )
        .await
        .decision
    }
}
