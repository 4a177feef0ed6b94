//! Putting the daemon's approvals and questions to the person at the terminal, one at a time.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::approval::preview::diff;
use crate::cli::screen::{BOLD, pose, print_for_approval, say};
use crate::client::{ApprovalRequest, Question, Request};
use crate::text::one_line;
use crate::wire::params::str_of;

const NO_TERMINAL: &str = "Nobody can approve this: `wireward run` has no terminal. An allow rule or --yolo would let it run.";

pub(super) struct Asking {
    pub has_terminal: bool,
    queue: VecDeque<(String, Request)>,
    /// The answers so far to the first request's questions.
    answers: Vec<(String, String)>,
    /// The first request is on the screen.
    is_shown: bool,
    typed: Option<String>,
    reader: Option<JoinHandle<Option<String>>>,
}

impl Asking {
    pub fn new(has_terminal: bool) -> Self {
        Self {
            has_terminal,
            queue: VecDeque::new(),
            answers: Vec::new(),
            is_shown: false,
            typed: None,
            reader: None,
        }
    }

    pub fn add(&mut self, id: String, request: Request) {
        self.queue.push_back((id, request));
    }

    /// The request has timed out, or was settled elsewhere.
    pub fn withdraw(&mut self, id: &str) -> io::Result<()> {
        if self.queue.front().is_some_and(|(first, _)| first == id)
            && std::mem::take(&mut self.is_shown)
        {
            say!("")?;
        }
        self.queue.retain(|(open, _)| open != id);
        Ok(())
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.queue.clear();
        if std::mem::take(&mut self.is_shown) {
            say!("")
        } else {
            Ok(())
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.is_shown
    }

    pub fn has_work(&self) -> bool {
        !self.is_shown && !self.queue.is_empty()
    }

    /// The next line typed, or `None` at Ctrl-D. Safe to cancel.
    pub async fn typed_line(&mut self) -> Option<String> {
        let line = self
            .reader
            .get_or_insert_with(|| tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok()))
            .await;
        self.reader = None;
        line.ok()?
    }

    pub fn take(&mut self, line: Option<String>) {
        (self.typed, self.is_shown) = (Some(line.unwrap_or_default().trim().to_owned()), false);
    }

    /// Returns the results that are ready, and shows the next request that needs the person.
    pub fn work(&mut self) -> io::Result<Vec<(String, Value)>> {
        let mut results = Vec::new();
        while let Some((id, request)) = self.queue.front() {
            let result = match (request, self.typed.take()) {
                (Request::ApprovalRequest(approval), _) if !self.has_terminal => {
                    approval.reject(NO_TERMINAL)
                }
                (Request::ApprovalRequest(approval), Some(typed)) => {
                    match typed.to_lowercase().as_str() {
                        "y" | "yes" => approval.approve(),
                        "a" | "always" => approval.approve_for_session(),
                        "" | "n" | "no" => approval.reject(""),
                        _ => approval.reject(&typed),
                    }
                }
                (Request::ApprovalRequest(approval), None) => {
                    show_approval(approval)?;
                    break;
                }
                (Request::QuestionRequest(asked), typed) => {
                    let current = asked.questions.get(self.answers.len());
                    self.answers
                        .extend(current.zip(typed).map(|(question, typed)| {
                            (question.question.clone(), chosen(question, &typed))
                        }));
                    if let Some(next) = asked
                        .questions
                        .get(self.answers.len())
                        .filter(|_| self.has_terminal)
                    {
                        show_question(next)?;
                        break;
                    }
                    asked.answer(
                        &self
                            .answers
                            .drain(..)
                            .filter(|(_, answer)| !answer.is_empty())
                            .collect::<BTreeMap<_, _>>(),
                    )
                }
                // We offered no tools and no hooks; an empty result refuses whatever else this is.
                _ => json!({}),
            };
            results.push((id.clone(), result));
            self.queue.pop_front();
        }
        self.is_shown = !self.queue.is_empty();
        // A line typed for a request that was withdrawn must not answer this one.
        self.reader.take_if(|reader| reader.is_finished());
        Ok(results)
    }
}

fn show_approval(approval: &ApprovalRequest) -> io::Result<()> {
    let shown = |block: &Value| match str_of(block, "type") {
        "shell" => Some(str_of(block, "command").to_owned()),
        "diff" => Some(diff(block)),
        _ => None,
    };
    let blocks: String = approval.display.iter().filter_map(shown).collect();
    print_for_approval(if blocks.is_empty() {
        &approval.description
    } else {
        &blocks
    })?;
    pose(&format!(
        "  Approve {}? [y]es, [n]o, [a]lways, or say what to do instead:",
        one_line(&approval.sender)
    ))
}

fn show_question(question: &Question) -> io::Result<()> {
    say!("{BOLD}{}{BOLD:#}", one_line(&question.question))?;
    for (number, option) in (1..).zip(&question.options) {
        say!(
            "  {number}. {} {}",
            one_line(&option.label),
            one_line(&option.description)
        )?;
    }
    pose(if question.multi_select {
        "  Numbers with commas, or your own words:"
    } else {
        "  A number, or your own words:"
    })
}

/// The labels that the typed numbers stand for, or else the typed text.
fn chosen(question: &Question, typed: &str) -> String {
    let label = |number: &str| {
        Some(
            question
                .options
                .get(number.trim().parse::<usize>().ok()?.checked_sub(1)?)?
                .label
                .as_str(),
        )
    };
    typed
        .split(',')
        .map(label)
        .collect::<Option<Vec<_>>>()
        .map_or_else(|| typed.to_owned(), |labels| labels.join(", "))
}
