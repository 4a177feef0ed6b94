//! One Extism module: its limits, its grants and its host functions.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use extism::{CompiledPlugin, Function, Manifest, PTR, Plugin, PluginBuilder, UserData, Wasm};
use serde_json::{Value, json};

use super::thread::{About, stem};
use super::{Mailbox, Message, Notification};
use crate::config::schema::PluginSpec;
use crate::os::files::{create_private_dir, replace_private};
use crate::os::threads::lock;

const EXPORTS: [&str; 4] = [
    "on_tool_call",
    "on_tool_result",
    "on_agent_event",
    "on_session_shutdown",
];
const PAGES_PER_MB: u32 = 16;
const MAX_POST_BYTES: usize = 64 << 10;

pub(super) struct Instance {
    compiled: CompiledPlugin,
    /// `None` after a failed call, whose half-changed memory must not serve the next.
    live: Option<Plugin>,
    about: Arc<Mutex<About>>,
    spec: PluginSpec,
}

impl Instance {
    pub fn load(spec: &PluginSpec, cache: &Path, mailbox: &Arc<Mailbox>) -> Result<Self, String> {
        let about = Arc::new(Mutex::new(About {
            name: stem(&spec.path),
            version: String::new(),
            exports: Vec::new(),
        }));
        let compiled = compile(spec, cache, host_functions(mailbox, &about))
            .map_err(|error| format!("it does not load: {error:#}"))?;
        let mut instance = Self {
            compiled,
            live: None,
            about,
            spec: spec.clone(),
        };
        instance.live = Some(instance.instantiate()?);
        Ok(instance)
    }

    pub fn about(&self) -> About {
        lock(&self.about).clone()
    }

    pub fn call(&mut self, export: &str, input: &str) -> Result<String, String> {
        let mut plugin = self.live.take().map_or_else(|| self.instantiate(), Ok)?;
        let output = self.call_on(&mut plugin, export, input)?;
        self.live = Some(plugin);
        Ok(output)
    }

    fn instantiate(&self) -> Result<Plugin, String> {
        let mut plugin = Plugin::new_from_compiled(&self.compiled)
            .map_err(|error| format!("it does not load: {error:#}"))?;
        let mut introduction = Value::Null;
        if plugin.function_exists("init") {
            let output = self
                .call_on(&mut plugin, "init", "{}")
                .map_err(|cause| format!("it does not load: in `init`, {cause}"))?;
            introduction = serde_json::from_str(&output).unwrap_or_default();
        }
        let mut about = lock(&self.about);
        about.exports = EXPORTS
            .into_iter()
            .filter(|export| plugin.function_exists(export))
            .collect();
        if let Some(name) = introduction["name"].as_str() {
            about.name = name.into();
        }
        about.version = introduction["version"].as_str().unwrap_or_default().into();
        Ok(plugin)
    }

    fn call_on(&self, plugin: &mut Plugin, export: &str, input: &str) -> Result<String, String> {
        match plugin.call::<&str, &[u8]>(export, input) {
            Ok(output) => Ok(String::from_utf8_lossy(output).into_owned()),
            Err(error) => Err(match error.root_cause().to_string() {
                cause if cause == "timeout" => {
                    format!("timed out after {} s", self.spec.timeout.as_secs_f64())
                }
                cause if cause == "oom" => format!(
                    "it went past its memory limit of {} MiB",
                    self.spec.memory_mb
                ),
                cause => cause,
            }),
        }
    }
}

fn compile(
    spec: &PluginSpec,
    cache: &Path,
    functions: Vec<Function>,
) -> Result<CompiledPlugin, extism::Error> {
    let mut module = std::fs::read(&spec.path)?;
    if module.starts_with("\u{feff}".as_bytes()) {
        module.drain(..3);
    }
    let granted_env = spec
        .allowed_env
        .iter()
        .filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
    let granted_paths = spec.allowed_paths.iter().map(|(host, guest)| {
        let (mode, host) = host
            .strip_prefix("ro:")
            .map_or(("", &**host), |host| ("ro:", host));
        (
            format!("{mode}{}", spec.base.join(host).display()),
            guest.clone(),
        )
    });
    let manifest = Manifest::new([Wasm::data(module)])
        .with_timeout(spec.timeout)
        .with_memory_max(spec.memory_mb * PAGES_PER_MB)
        .with_allowed_hosts(spec.allowed_hosts.iter().cloned())
        .with_allowed_paths(granted_paths)
        .with_config(granted_env.chain(spec.config.clone()));
    // Extism's own limit starts afresh with each call; this one holds across calls.
    let mut runtime = wasmtime::Config::new();
    runtime
        .memory_reservation(u64::from(spec.memory_mb) << 20)
        .memory_may_move(false);
    let builder = PluginBuilder::new(manifest)
        .with_wasi(true)
        .with_functions(functions)
        .with_wasmtime_config(runtime);
    // A home that cannot be written costs time, not safety.
    match cache_config(cache) {
        Ok(config) => builder.with_cache_config(config),
        Err(_) => builder.with_cache_disabled(),
    }
    .compile()
}

/// Wasmtime takes its cache's place only from a file.
fn cache_config(cache: &Path) -> std::io::Result<PathBuf> {
    let (file, modules) = (cache.join("plugins.toml"), cache.join("plugins"));
    let text = format!(
        "[cache]\ndirectory = {}\n",
        toml::Value::from(&*modules.to_string_lossy())
    );
    create_private_dir(&modules)?;
    if std::fs::read_to_string(&file).ok().as_ref() != Some(&text) {
        replace_private(&file, text)?;
    }
    Ok(file)
}

type Post = fn(&Mailbox, String, &str) -> serde_json::Result<bool>;

fn host_functions(mailbox: &Arc<Mailbox>, about: &Arc<Mutex<About>>) -> Vec<Function> {
    let posts: [(&str, Post); 3] = [
        ("notify", |mailbox, extension, text| {
            Ok(mailbox.post(
                &mailbox.notifications,
                Notification {
                    extension,
                    ..serde_json::from_str(text)?
                },
            ))
        }),
        ("send_message", |mailbox, extension, text| {
            Ok(mailbox.post(
                &mailbox.messages,
                Message {
                    extension,
                    ..serde_json::from_str(text)?
                },
            ))
        }),
        ("oxi_log", |mailbox, extension, text| {
            // A log line that finds no room is not worth a failed call.
            mailbox.post(
                &mailbox.records,
                json!({"type": "log", "extension": extension, "message": text}),
            );
            Ok(true)
        }),
    ];
    let function = |(name, post): (&'static str, Post)| {
        let (mailbox, about) = (mailbox.clone(), about.clone());
        Function::new(
            name,
            [PTR],
            [],
            UserData::new(()),
            move |plugin, arguments, _, _| {
                let text: &str = plugin.memory_get_val(&arguments[0])?;
                if text.len() > MAX_POST_BYTES {
                    return Err(extism::Error::msg(format!(
                        "`{name}` takes at most {MAX_POST_BYTES} bytes"
                    )));
                }
                match post(&mailbox, lock(&about).name.clone(), text) {
                    Ok(true) => Ok(()),
                    Ok(false) => Err(extism::Error::msg(format!(
                        "the queue behind `{name}` is full"
                    ))),
                    Err(error) => Err(extism::Error::msg(format!(
                        "`{name}` was given bad JSON: {error}"
                    ))),
                }
            },
        )
    };
    posts.into_iter().map(function).collect()
}
