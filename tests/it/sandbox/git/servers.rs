//! Servers on loopback for `~/origin.git`, with keys that are made for one test.

use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};

use super::*;

const HTTPS_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/git-server.mjs");
pub const PASSWORD: &str = "quince-4711";

/// Makes `origin` a remote over ssh. Each connection gets an `sshd` of its own, which ends with it.
pub fn serve_over_ssh(world: &World) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    world.sh(&format!(
        "mkdir -p ~/.ssh; cd ~/.ssh; ssh-keygen -qt ed25519 -N '' -f id_ed25519; ssh-keygen -qt ed25519 -N '' -f host
        echo \"[127.0.0.1]:{port} $(cat host.pub)\" > known_hosts
        printf 'HostKey %s\\nAuthorizedKeysFile %s\\nStrictModes no\\nAcceptEnv GIT_PROTOCOL\\n' $PWD/host $PWD/id_ed25519.pub > server
        printf 'IdentityFile %s\\nUserKnownHostsFile %s\\nBatchMode yes\\n' $PWD/id_ed25519 $PWD/known_hosts > config
        [ $(id -u) != 0 ] || mkdir -p /run/sshd
        cd ~/app; git config core.sshCommand \"ssh -F $HOME/.ssh/config\"
        git remote set-url origin ssh://$(id -un)@127.0.0.1:{port}$HOME/origin.git"
    ));
    let config = world.path("../home/.ssh/server");
    std::thread::spawn(move || {
        for client in listener.incoming().flatten().map(OwnedFd::from) {
            let mut server = Command::new("/usr/sbin/sshd");
            server
                .args(["-i", "-q", "-f"])
                .arg(&config)
                .stdin(client.try_clone().unwrap())
                .stdout(client);
            server.status().expect("this needs openssh-server");
        }
    });
}

/// The server ends when this is dropped.
pub struct HttpsServer(Child);

impl Drop for HttpsServer {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// Makes `origin` a remote over https, which needs the password that the user's credential helper has.
pub fn serve_over_https(world: &World) -> HttpsServer {
    world.sh(
        "cd; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
         -subj /CN=test -addext subjectAltName=IP:127.0.0.1",
    );
    let mut command = world.command("node");
    let mut child = command
        .args([HTTPS_SERVER, PASSWORD])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let port = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    world.sh(&format!(
        "echo https://dev:{PASSWORD}@127.0.0.1:{port} > ~/.git-credentials
        printf '[credential]\\nhelper = store\\n[http]\\nsslCAInfo = ~/cert.pem\\n' >> ~/.config/git/config
        git remote set-url origin https://127.0.0.1:{port}/origin.git"
    ));
    HttpsServer(child)
}
