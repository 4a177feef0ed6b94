//! Servers, sockets and the proxy. Every server and socket is the test's own.

use super::*;

for_both_kinds_of_user!(
    the_user_can_open_a_server_and_a_later_command_can_stop_it,
    only_the_sandboxes_own_unix_sockets_can_be_reached,
    the_proxy_goes_through_the_users_own,
);

fn the_user_can_open_a_server_and_a_later_command_can_stop_it(world: &World) {
    world.write("page", "served");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let mut daemon = world.daemon(&[]);
    let start = format!(
        "python3 -m http.server {port} >/dev/null 2>&1 & echo $! > /tmp/pid
        until python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))' 2>/dev/null; do sleep 0.1; done"
    );
    let said = works(world, &mut daemon, &start);
    let address = said
        .split_once(&format!("server on port {port} at "))
        .expect(&said)
        .1
        .trim()
        .trim_end_matches('.')
        .to_owned();
    assert_eq!(world.sh(&format!("curl -sS {address}/page")), "served");
    assert_has(world.run(&["log", "show"]).stdout, &address);
    // A new secret takes a new view.
    world.write(".env", "a");
    works(world, &mut daemon, "kill $(cat /tmp/pid)");
    wait_until("the port is closed", || {
        std::net::TcpStream::connect(&address).is_err()
    });
    assert_has(daemon.close().stderr, &address);
}

fn only_the_sandboxes_own_unix_sockets_can_be_reached(world: &World) {
    let outside = UnixListener::bind(world.path("outside.sock")).unwrap();
    outside.set_nonblocking(true).unwrap();
    world.write(
        "own.py",
        "import multiprocessing, socket, threading
multiprocessing.Manager().list()
for path in ('own.sock', '/tmp/own.sock', '\\0own'):
    server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen()
    threading.Thread(target=socket.socket(socket.AF_UNIX).connect, args=[path]).start()
    server.settimeout(60); server.accept()",
    );
    by_hand(world, "python3 own.py; ln outside.sock other-name.sock").exits(0);
    for name in ["outside.sock", "other-name.sock"] {
        let said = by_hand(
            world,
            &format!(
                "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{name}\")' || true"
            ),
        );
        assert_has(said.stderr, "does not reach the machine's socket");
    }
    assert!(outside.accept().is_err());
}

fn the_proxy_goes_through_the_users_own(world: &World) {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:a%20b@{}", upstream.local_addr().unwrap());
    let serve = move |_| {
        let (mut client, _) = upstream.accept().unwrap();
        let mut request = [0; 4096];
        let length = client.read(&mut request).unwrap();
        client
            .write_all(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
            .unwrap();
        String::from_utf8_lossy(&request[..length]).into_owned()
    };
    let requests = std::thread::spawn(move || [(); 2].map(serve));
    // No address is found for this name, so nothing but the test's own proxy can be reached.
    world.configure("sandbox.hosts = 'a.invalid'");
    let script = "curl -s http://a.invalid/b; curl -s https://a.invalid; env";
    let mut command = world.wireward(&["sandbox", "--", "sh", "-c", script]);
    let environment = Ran::of(
        command.envs([("http_proxy", &url), ("HTTPS_PROXY", &url)]),
        "",
    )
    .stdout;
    assert!(
        environment.contains("-Dhttps.proxyPort=") && !environment.contains("a%20b"),
        "{environment}"
    );
    let [plain, tunnel] = requests.join().unwrap();
    assert_has(plain, "GET http://a.invalid/b HTTP/1.1");
    assert_has(
        tunnel,
        "CONNECT a.invalid:443 HTTP/1.1\r\nHost: a.invalid:443\r\nProxy-Authorization: Basic bWU6YSBi\r\n",
    );
}
