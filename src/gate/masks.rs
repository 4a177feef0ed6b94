//! Keeping a mask from being written over the secret that it stands for.

use crate::call::{Effect, FileAccess, Files, Operation, PathContext, ToolCall, effects_of};
use crate::os::files::read_text;
use crate::policy::Veto;
use crate::secrets::{MASK, Redactor};

/// Whether the call may write text back as the model has seen it. What is only appended destroys nothing.
pub(super) fn may_write_mask(call: &ToolCall) -> bool {
    match call.operation() {
        Operation::Write {
            content, appends, ..
        } => !appends && content.contains(MASK),
        Operation::Edit { .. } => call.input.to_string().contains(MASK),
        Operation::Command { line, .. } => {
            let only_appends = line.contains(">>") && !line.replace(">>", "").contains('>');
            line.contains(MASK) && !only_appends
        }
        _ => false,
    }
}

/// Says why the call must be refused, if it writes a file that the model has seen only with masks.
pub(super) fn veto_overwrite(
    call: &ToolCall,
    paths: &PathContext,
    redactor: &Redactor,
) -> Option<Veto> {
    let effects = effects_of(call, paths);
    let mut written =
        effects
            .iter()
            .flat_map(Effect::with_inner)
            .filter_map(|effect| match effect {
                Effect::File(FileAccess::Write, Files::One(path)) => {
                    path.certain().filter(|path| path.is_file())
                }
                _ => None,
            });
    let has_secret = |text: String| redactor.for_model().text(&text) != text;
    let path = written.find(|path| read_text(path).is_ok_and(has_secret))?;
    Some(Veto(format!(
        "{} holds a secret, which you see as {MASK}. Writing that mask would destroy the secret. \
        Edit only the text that you mean to change, and leave the mask out of it.",
        path.display()
    )))
}
