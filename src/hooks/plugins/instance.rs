//! One Extism module: its limits, what it is granted, and its host functions.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use extism::{CompiledPlugin, Function, Manifest, PTR, Plugin, PluginBuilder, UserData, Wasm};
use serde::Deserialize;
use serde_json::Value;

use super::exports::{Export, PluginFailure, PluginInfo, default_name};
use super::mailbox::{Mailbox, Message, Notification, QueueFull};
use crate::config::schema::PluginSpec;
use crate::os::files::{create_private_dir, replace_private};
use crate::os::paths::utf8;
use crate::os::threads::lock;
use crate::runlog::entry::PluginRecord;

const EXPORTS: [Export; 4] = [
    Export::ToolCall,
    Export::ToolResult,
    Export::AgentEvent,
    Export::SessionShutdown,
];
const WASM_PAGES_PER_MB: u32 = 16;
const MAX_HOST_INPUT_BYTES: usize = 64 << 10;

pub(super) struct Instance {
    compiled: CompiledPlugin,
    /// This is `None` after a failed call, whose half-changed memory must not serve the next.
    running: Option<Plugin>,
    /// The host functions read the plugin's name from here.
    info: Arc<Mutex<PluginInfo>>,
    spec: PluginSpec,
}

/// The output of `init`. A field of the wrong type is ignored.
#[derive(Default, Deserialize)]
#[serde(default)]
struct InitAnswer {
    name: Value,
    version: Value,
}

impl Instance {
    pub fn load(
        spec: &PluginSpec,
        cache: &Path,
        mailbox: &Arc<Mailbox>,
    ) -> Result<Self, PluginFailure> {
        let info = Arc::new(Mutex::new(PluginInfo {
            name: default_name(&spec.path),
            ..PluginInfo::default()
        }));
        let module = read_module(&spec.path).map_err(load_failure)?;
        let export_names = export_names(&module).map_err(load_failure)?;
        let mut functions = host_functions(mailbox, &info);
        functions.extend(super::http::host_functions(spec.allowed_hosts.clone()));
        let compiled = compile(spec, module, cache, functions).map_err(load_failure)?;
        let mut instance = Self {
            compiled,
            running: None,
            info,
            spec: spec.clone(),
        };
        let plugin = instance.instantiate()?;
        // Extism reports an export of the wrong type as missing, and a missing guard allows everything.
        for name in EXPORTS.map(Export::name) {
            if export_names.iter().any(|exported| exported == name) && !plugin.function_exists(name)
            {
                return Err(load_failure(format!(
                    "its export `{name}` has the wrong type: it must be a function with no parameters that returns nothing or an i32"
                )));
            }
        }
        instance.running = Some(plugin);
        Ok(instance)
    }

    pub fn info(&self) -> PluginInfo {
        lock(&self.info).clone()
    }

    pub fn call(&mut self, export: Export, input: &str) -> Result<String, PluginFailure> {
        let mut plugin = match self.running.take() {
            Some(plugin) => plugin,
            None => self.instantiate()?,
        };
        let output = self.call_function(&mut plugin, export.name(), input)?;
        self.running = Some(plugin);
        Ok(output)
    }

    fn instantiate(&self) -> Result<Plugin, PluginFailure> {
        let mut plugin = Plugin::new_from_compiled(&self.compiled).map_err(load_failure)?;
        let mut answer = InitAnswer::default();
        if plugin.function_exists("init") {
            let output = self
                .call_function(&mut plugin, "init", "{}")
                .map_err(|failure| load_failure(format!("in `init`, {failure}")))?;
            answer = serde_json::from_str(&output).unwrap_or_default();
        }
        let mut info = lock(&self.info);
        info.exports = EXPORTS
            .into_iter()
            .filter(|export| plugin.function_exists(export.name()))
            .collect();
        if let Some(name) = answer.name.as_str() {
            info.name = name.into();
        }
        info.version = answer.version.as_str().unwrap_or_default().into();
        Ok(plugin)
    }

    fn call_function(
        &self,
        plugin: &mut Plugin,
        name: &str,
        input: &str,
    ) -> Result<String, PluginFailure> {
        let cause = match plugin.call::<&str, &[u8]>(name, input) {
            Ok(output) => return Ok(String::from_utf8_lossy(output).into_owned()),
            Err(error) => error.root_cause().to_string(),
        };
        Err(match cause.as_str() {
            "timeout" => PluginFailure::TimedOut(self.spec.timeout.as_secs_f64()),
            "oom" => PluginFailure::OutOfMemory(self.spec.memory_mb.into()),
            _ => PluginFailure::Trapped(cause),
        })
    }
}

fn load_failure(cause: impl std::fmt::Display) -> PluginFailure {
    PluginFailure::Load(format!("{cause:#}"))
}

/// Returns the module in binary form.
fn read_module(path: &Path) -> Result<Vec<u8>, extism::Error> {
    let file = std::fs::read(path)?;
    // A `.wat` file is text, which an editor may have saved with a byte order mark.
    Ok(wat::parse_bytes(file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file))?.into_owned())
}

fn export_names(module: &[u8]) -> wasmparser::Result<Vec<String>> {
    for section in wasmparser::Parser::new(0).parse_all(module) {
        if let wasmparser::Payload::ExportSection(exports) = section? {
            return exports
                .into_iter()
                .map(|export| Ok(export?.name.to_owned()))
                .collect();
        }
    }
    Ok(Vec::new())
}

fn compile(
    spec: &PluginSpec,
    module: Vec<u8>,
    cache: &Path,
    functions: Vec<Function>,
) -> Result<CompiledPlugin, extism::Error> {
    // Extism's own memory limit starts afresh with each call. This one holds across calls.
    let mut runtime = wasmtime::Config::new();
    runtime
        .memory_reservation(u64::from(spec.memory_mb) << 20)
        .memory_may_move(false);
    let builder = PluginBuilder::new(manifest(spec, module)?)
        .with_wasi(true)
        .with_functions(functions)
        .with_wasmtime_config(runtime);
    match write_cache_config(cache) {
        Ok(config) => builder.with_cache_config(config).compile(),
        // A home that cannot be written costs only time.
        Err(_) => builder.with_cache_disabled().compile(),
    }
}

fn manifest(spec: &PluginSpec, module: Vec<u8>) -> Result<Manifest, extism::Error> {
    let mut manifest = Manifest::new([Wasm::data(module)])
        .with_timeout(spec.timeout)
        .with_memory_max(spec.memory_mb * WASM_PAGES_PER_MB);
    for (granted, guest_path) in &spec.allowed_paths {
        let (mode, folder) = match granted.strip_prefix("ro:") {
            Some(folder) => ("ro:", folder),
            None => ("", granted.as_str()),
        };
        let folder = spec.base.join(folder);
        manifest = manifest.with_allowed_path(format!("{mode}{}", utf8(&folder)?), guest_path);
    }
    let granted_env = spec
        .allowed_env
        .iter()
        .filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
    Ok(manifest.with_config(granted_env.chain(spec.config.clone())))
}

/// Wasmtime takes the place of its cache only from a config file. Returns that file's path.
fn write_cache_config(cache: &Path) -> std::io::Result<PathBuf> {
    let modules = cache.join("plugins");
    create_private_dir(&modules)?;
    let file = cache.join("plugins.toml");
    let text = format!(
        "[cache]\ndirectory = {}\n",
        toml::Value::from(utf8(&modules)?)
    );
    if !std::fs::read_to_string(&file).is_ok_and(|current| current == text) {
        replace_private(&file, text)?;
    }
    Ok(file)
}

enum HostError {
    BadJson(serde_json::Error),
    QueueFull,
}

/// A host function gets the mailbox, the plugin's name and the plugin's one argument.
type HostFunction = fn(&Mailbox, String, &str) -> Result<(), HostError>;

fn notify(mailbox: &Mailbox, extension: String, json: &str) -> Result<(), HostError> {
    let notification = serde_json::from_str(json).map_err(HostError::BadJson)?;
    let notification = Notification {
        extension,
        ..notification
    };
    mailbox
        .post(&mailbox.notifications, notification)
        .map_err(|QueueFull| HostError::QueueFull)
}

fn send_message(mailbox: &Mailbox, extension: String, json: &str) -> Result<(), HostError> {
    let message = serde_json::from_str(json).map_err(HostError::BadJson)?;
    let message = Message {
        extension,
        ..message
    };
    mailbox
        .post(&mailbox.messages, message)
        .map_err(|QueueFull| HostError::QueueFull)
}

fn oxi_log(mailbox: &Mailbox, extension: String, text: &str) -> Result<(), HostError> {
    mailbox.record(PluginRecord::Log {
        extension,
        message: text.into(),
    });
    Ok(())
}

fn host_functions(mailbox: &Arc<Mailbox>, info: &Arc<Mutex<PluginInfo>>) -> Vec<Function> {
    vec![
        register("notify", notify, mailbox.clone(), info.clone()),
        register("send_message", send_message, mailbox.clone(), info.clone()),
        register("oxi_log", oxi_log, mailbox.clone(), info.clone()),
    ]
}

fn register(
    name: &'static str,
    function: HostFunction,
    mailbox: Arc<Mailbox>,
    info: Arc<Mutex<PluginInfo>>,
) -> Function {
    Function::new(
        name,
        [PTR],
        [],
        UserData::new(()),
        move |plugin, arguments, _, _| {
            let text: &str = plugin.memory_get_val(&arguments[0])?;
            anyhow::ensure!(
                text.len() <= MAX_HOST_INPUT_BYTES,
                "`{name}` takes at most {MAX_HOST_INPUT_BYTES} bytes"
            );
            let plugin_name = lock(&info).name.clone();
            match function(&mailbox, plugin_name, text) {
                Ok(()) => Ok(()),
                Err(HostError::QueueFull) => anyhow::bail!("the queue behind `{name}` is full"),
                Err(HostError::BadJson(error)) => {
                    anyhow::bail!("`{name}` was given bad JSON: {error}")
                }
            }
        },
    )
}
