//! Putting the daemon's approvals and questions to the person at the terminal, one at a time.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::approval::preview::Shown;
use crate::cli::screen::{BOLD, print_for_approval, print_offer, print_question, say};
use crate::client::{ApprovalRequest, Question, QuestionRequest, Request};
use crate::text::one_line;
use crate::wire::tool_result::DisplayBlock;

const NO_TERMINAL: &str = "Nobody can approve this: `wireward run` has no terminal. Unless a rule \
    asks about it, an allow rule or --yolo would let it run.";

/// The result for one of the daemon's requests.
pub(super) struct Answer {
    pub request_id: String,
    pub result: Value,
}

struct OpenRequest {
    id: String,
    request: Request,
    /// The lines that the person has typed for this request. A QuestionRequest takes one for each question.
    typed: Vec<String>,
}

pub(super) struct Prompter {
    has_terminal: bool,
    queue: VecDeque<OpenRequest>,
    /// Whether the first request is on the screen, and waits for a line.
    is_waiting: bool,
    /// A read of the terminal cannot be cancelled, so it is kept until it ends.
    line_reader: Option<JoinHandle<Option<String>>>,
}

impl Prompter {
    pub fn new(has_terminal: bool) -> Self {
        Self {
            has_terminal,
            queue: VecDeque::new(),
            is_waiting: false,
            line_reader: None,
        }
    }

    pub fn add(&mut self, id: String, request: Request) {
        self.queue.push_back(OpenRequest {
            id,
            request,
            typed: Vec::new(),
        });
    }

    /// Drops a request that has timed out or was settled elsewhere.
    pub fn withdraw(&mut self, id: &str) -> io::Result<()> {
        if self.queue.front().is_some_and(|first| first.id == id) {
            self.stop_waiting()?;
        }
        self.queue.retain(|open| open.id != id);
        Ok(())
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.queue.clear();
        self.stop_waiting()
    }

    fn stop_waiting(&mut self) -> io::Result<()> {
        if self.is_waiting {
            self.is_waiting = false;
            say!("")?;
        }
        Ok(())
    }

    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    pub fn has_work(&self) -> bool {
        !self.is_waiting && !self.queue.is_empty()
    }

    /// Waits for the person's line. Ctrl-D counts as an empty one. It is safe to cancel this.
    pub async fn read_answer(&mut self) {
        let read_line = || io::stdin().lines().next()?.ok();
        let reader = self
            .line_reader
            .get_or_insert_with(|| tokio::task::spawn_blocking(read_line));
        let line = reader.await.ok().flatten().unwrap_or_default();
        self.line_reader = None;
        self.is_waiting = false;
        if let Some(first) = self.queue.front_mut() {
            first.typed.push(line.trim().to_owned());
        }
    }

    /// Returns the answers that are ready, and shows the next request that needs the person.
    pub fn work(&mut self) -> io::Result<Vec<Answer>> {
        let mut answers = Vec::new();
        while let Some(open) = self.queue.front() {
            let Some(result) = self.answer_or_show(open)? else {
                break;
            };
            answers.push(Answer {
                request_id: open.id.clone(),
                result,
            });
            self.queue.pop_front();
        }
        self.is_waiting = !self.queue.is_empty();
        // A line that was typed for a withdrawn request must not answer this one.
        if self
            .line_reader
            .as_ref()
            .is_some_and(JoinHandle::is_finished)
        {
            self.line_reader = None;
        }
        Ok(answers)
    }

    /// Returns `None` if the person has been asked for another line.
    fn answer_or_show(&self, open: &OpenRequest) -> io::Result<Option<Value>> {
        match &open.request {
            Request::ApprovalRequest(approval) if !self.has_terminal => {
                Ok(Some(approval.reject(NO_TERMINAL)))
            }
            Request::ApprovalRequest(approval) => match open
                .typed
                .last()
                .and_then(|typed| approval_result(approval, typed))
            {
                Some(result) => Ok(Some(result)),
                None => show_approval(approval).map(|()| None),
            },
            Request::QuestionRequest(asked) => match asked.questions.get(open.typed.len()) {
                Some(next) if self.has_terminal => show_question(next).map(|()| None),
                _ => Ok(Some(question_result(asked, &open.typed))),
            },
            // We have offered no tools and no hooks. An empty result refuses whatever else this is.
            _ => Ok(Some(json!({}))),
        }
    }
}

fn show_approval(approval: &ApprovalRequest) -> io::Result<()> {
    let blocks = approval
        .display
        .iter()
        .filter_map(|block| DisplayBlock::deserialize(block).ok());
    let Shown { details, remarks } = Shown::of(&approval.description, blocks);
    print_for_approval(&details)?;
    let tool = one_line(&approval.sender);
    remarks
        .iter()
        .try_for_each(|remark| say!("  {}", one_line(remark)))?;
    let lasting = print_offer(&approval.offer.clone().unwrap_or_default(), "[s]ession")?;
    print_question(&format!(
        "  Approve {tool}? [y]es, [n]o, {lasting}or say what to do instead:"
    ))
}

/// Returns `None` for an answer that is not offered.
fn approval_result(approval: &ApprovalRequest, typed: &str) -> Option<Value> {
    let offer = approval.offer.clone().unwrap_or_default();
    match typed.to_lowercase().as_str() {
        "y" | "yes" => Some(approval.approve()),
        "s" | "session" => offer.session.then(|| approval.approve_for_session()),
        "a" | "always" => offer.always.map(|_| approval.approve_always()),
        "" | "n" | "no" => Some(approval.reject("")),
        _ => Some(approval.reject(typed)),
    }
}

fn show_question(question: &Question) -> io::Result<()> {
    say!("{BOLD}{}{BOLD:#}", one_line(&question.question))?;
    for (number, option) in (1..).zip(&question.options) {
        let label = one_line(&option.label);
        say!("  {number}. {label} {}", one_line(&option.description))?;
    }
    if question.multi_select {
        print_question("  Numbers with commas, or your own words:")
    } else {
        print_question("  A number, or your own words:")
    }
}

fn question_result(asked: &QuestionRequest, typed_lines: &[String]) -> Value {
    let mut answers = BTreeMap::new();
    for (question, typed) in asked.questions.iter().zip(typed_lines) {
        if !typed.is_empty() {
            answers.insert(
                question.question.clone(),
                chosen_labels(question, typed).unwrap_or_else(|| typed.clone()),
            );
        }
    }
    asked.answer(&answers)
}

/// Returns the labels that the typed numbers stand for, or `None` if anything else was typed.
fn chosen_labels(question: &Question, typed: &str) -> Option<String> {
    let mut labels = Vec::new();
    for word in typed.split(',') {
        let number: usize = word.trim().parse().ok()?;
        labels.push(question.options.get(number.checked_sub(1)?)?.label.as_str());
    }
    Some(labels.join(", "))
}
