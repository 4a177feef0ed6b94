//! This stands in for `linux` on other systems, where no sandbox is ever started.
#![allow(dead_code, reason = "nothing here is reached")]

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind::Unsupported};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use tokio::sync::mpsc::Sender;

use super::activity::Activity;
use super::error::{SandboxError, Shortcoming};
use super::git::relay_programs::RelayRole;
use super::plan::{Occupant, Steps};
use super::terms::Terms;
use crate::config::kimi_folders::KimiFolders;

pub(super) enum Keeper {}
pub(super) enum View {}

#[derive(Clone, Copy)]
pub(super) struct Features {
    pub has_listener: bool,
}

#[derive(Clone)]
pub(super) struct Overlay {
    pub lower: OsString,
    pub upper: OsString,
    pub work: OsString,
    pub merged: OsString,
}

pub(super) struct Invocation {
    pub argv: Vec<OsString>,
    pub folder: OsString,
    pub env: Vec<(OsString, OsString)>,
}

pub(super) struct Watcher {
    pub keeper: Arc<Keeper>,
    pub activity: Arc<Activity>,
    pub proxy_port: u16,
    pub terms: Terms,
}

impl Features {
    pub fn of_this_machine() -> Self {
        Self {
            has_listener: false,
        }
    }
    pub fn shortcomings(self) -> Vec<Shortcoming> {
        Vec::new()
    }
}

#[rustfmt::skip]
impl Keeper {
    pub fn start(_: &Path, _: &Path, _: &Path) -> io::Result<Self> { Err(Unsupported.into()) }
    pub fn finish(self) -> Result<Self, SandboxError> { match self {} }
    pub fn folder(&self) -> &Path { match *self {} }
    pub fn tcp_socket(&self, _: SocketAddr) -> io::Result<OwnedFd> { match *self {} }
    pub fn listen(&self, _: SocketAddr) -> io::Result<TcpListener> { match *self {} }
    pub fn listening(&self) -> io::Result<Vec<SocketAddr>> { match *self {} }
    pub fn end_all(&self) -> io::Result<()> { match *self {} }
    pub fn mount_overlays(&self, _: &[Overlay]) -> io::Result<Vec<Result<(), String>>> { match *self {} }
    pub fn open_view(&self, _: Steps, _: Occupant, _: Features) -> io::Result<View> { match *self {} }
    pub fn extend(&self, _: &View, _: Steps) -> io::Result<()> { match *self {} }
    pub fn enter_before_exec(&self, _: &View, _: &mut Command) -> io::Result<()> { match *self {} }
}

#[rustfmt::skip]
impl View {
    pub fn is_intact(&self) -> bool { match *self {} }
    pub fn spawn(&self, _: &Invocation, _: Vec<OwnedFd>, _: Watcher) -> io::Result<()> { match *self {} }
}

pub(crate) fn keep() -> io::Result<()> {
    Err(Unsupported.into())
}
pub(crate) fn run_helper() -> io::Result<Option<Command>> {
    Err(Unsupported.into())
}
pub(super) fn open_path(_: &Path) -> io::Result<File> {
    Err(Unsupported.into())
}
pub(super) fn listening_on_machine() -> io::Result<Vec<SocketAddr>> {
    Err(Unsupported.into())
}

pub(crate) fn run_relay(_: RelayRole, _: &[OsString]) -> io::Result<u8> {
    Err(Unsupported.into())
}

pub(crate) fn detach(_: &[OsString]) -> io::Result<u8> {
    Err(Unsupported.into())
}

pub(crate) enum KimisWrite {}

pub(crate) enum WriteKind {
    File { appends: bool },
    Folder,
}

#[rustfmt::skip]
impl KimisWrite {
    pub fn path(&self) -> &Path { match *self {} }
    pub fn kind(&self) -> WriteKind { match *self {} }
    pub fn proceed(self) { match self {} }
    pub fn return_file(self, _: io::Result<File>) { match self {} }
    pub fn finish(self, _: io::Result<()>) { match self {} }
}

pub(super) fn trap_writes(
    _: &mut Command,
    _: KimiFolders,
    _: Sender<KimisWrite>,
) -> io::Result<()> {
    Err(Unsupported.into())
}

pub(crate) fn run_with_trapped_writes(_: &OsString, _: &[OsString]) -> io::Result<u8> {
    Err(Unsupported.into())
}
