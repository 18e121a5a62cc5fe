//! A minimal HTTP client, and through it a driver for a headless Chromium.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::test_dir::{TestDir, wait_until};

pub struct Reply {
    pub status: u16,
    pub body: String,
}

/// Sends one request. `head` is its first line and any headers, a line each.
pub fn request(port: u16, head: &str, body: &str) -> Reply {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let (head, length) = (head.replace('\n', "\r\n"), body.len());
    let whole = format!("{head}\r\nContent-Length: {length}\r\n\r\n{body}");
    stream.write_all(whole.as_bytes()).unwrap();
    let mut reader = BufReader::new(stream);
    let lines = reader
        .by_ref()
        .lines()
        .map(|line| line.unwrap().to_lowercase());
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length:"));
    let mut body = vec![0; length.unwrap().trim().parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    Reply {
        status: head[0].split(' ').nth(1).unwrap().parse().unwrap(),
        body: String::from_utf8(body).unwrap(),
    }
}

pub struct Browser {
    driver: Child,
    port: u16,
    session: String,
}

impl Browser {
    pub fn start(dir: &TestDir) -> Self {
        let log = std::fs::File::create(dir.path("driver.log")).unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").stdout(log).stderr(Stdio::null());
        let mut browser = Self {
            driver: command.spawn().expect("chromedriver is on PATH"),
            port: 0,
            session: "/session".to_owned(),
        };
        wait_until("chromedriver listens", || {
            let log = dir.read("driver.log");
            let said = log.split_once("successfully on port ");
            let port = said.and_then(|(_, rest)| rest.split_once('.')?.0.parse().ok());
            port.inspect(|&port| browser.port = port).is_some()
        });
        let mut flags = Vec::from_iter(
            "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
             --disable-background-networking --disable-component-update"
                .split(' '),
        );
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "goog:chromeOptions": { "args": flags },
            "goog:loggingPrefs": { "browser": "WARNING" },
        });
        let session = browser.call("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn call(&self, path: &str, arguments: Value) -> Value {
        let head = format!("POST {}{path} HTTP/1.1\nHost: 127.0.0.1", self.session);
        let reply = request(self.port, &head, &arguments.to_string());
        assert_eq!(reply.status, 200, "{path} {arguments}: {}", reply.body);
        serde_json::from_str::<Value>(&reply.body).unwrap()["value"].take()
    }

    pub fn open(&self, address: &str) {
        self.call("/url", json!({ "url": address }));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        self.call("/execute/sync", json!({ "script": script, "args": [] }))
    }

    /// Returns the text of each visible element that matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = self.evaluate(&format!(
            "[...document.querySelectorAll({selector:?})]
                .filter(node => node.checkVisibility()).map(node => node.textContent)"
        ));
        serde_json::from_value(texts).unwrap()
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.call(
            "/element",
            json!({ "using": "css selector", "value": selector }),
        );
        let id = found.as_object().unwrap().values().next().unwrap();
        format!("/element/{}", id.as_str().unwrap())
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        // The driver itself would leave the element under the bar that sticks to the top.
        self.evaluate(&format!(
            "document.querySelector({selector:?}).scrollIntoView({{block: 'center'}})"
        ));
        self.call(&(self.element(selector) + "/click"), json!({}));
    }

    /// Clicks, and waits for the page that follows.
    #[track_caller]
    pub fn follow(&self, selector: &str) {
        self.evaluate("window.isOld = true");
        self.click(selector);
        wait_until("the next page is there", || {
            self.evaluate("!window.isOld && document.readyState == 'complete'") == true
        });
    }

    /// Clicks an element, and clicks the same spot again once the page that follows is there.
    #[track_caller]
    pub fn double_click_slowly(&self, selector: &str) {
        let spot = self.evaluate(&format!(
            "(() => {{ const button = document.querySelector({selector:?}); button.scrollIntoView();
                       return button.getBoundingClientRect(); }})()"
        ));
        let [x, y] = ["x", "y"].map(|axis| spot[axis].as_f64().unwrap() as u32 + 5);
        self.follow(selector);
        let actions = json!([
            { "type": "pointerMove", "x": x, "y": y },
            { "type": "pointerDown", "button": 0 },
            { "type": "pointerUp", "button": 0 },
        ]);
        self.call(
            "/actions",
            json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": actions }] }),
        );
    }

    pub fn back(&self) {
        self.call("/back", json!({}));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        let element = self.element(selector);
        self.call(&format!("{element}/clear"), json!({}));
        self.call(&format!("{element}/value"), json!({ "text": text }));
    }

    /// Checks that the page fits each screen, can be read in each theme, and broke no rule of its policy.
    #[track_caller]
    pub fn check_looks(&self) {
        let emulate = |command: &str, params: Value| {
            let cmd = format!("Emulation.{command}");
            self.call("/goog/cdp/execute", json!({ "cmd": cmd, "params": params }));
        };
        let backgrounds = [(360, "dark"), (1280, "light")].map(|(width, theme)| {
            let screen =
                json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
            emulate("setDeviceMetricsOverride", screen);
            let theme = json!({ "name": "prefers-color-scheme", "value": theme });
            emulate("setEmulatedMedia", json!({ "features": [theme] }));
            let taken = self.evaluate("document.documentElement.scrollWidth");
            assert!(
                taken.as_u64().unwrap() <= width,
                "{taken} pixels in {width}"
            );
            self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))");
            let faults = format!(
                "(() => {{ {} return findFaults(); }})()",
                include_str!("looks.js")
            );
            assert_eq!(self.evaluate(&faults), json!([]), "at {width} pixels");
            self.evaluate("getComputedStyle(document.body).backgroundColor")
        });
        assert_ne!(backgrounds[0], backgrounds[1]);
        assert_eq!(
            self.call("/se/log", json!({ "type": "browser" })),
            json!([])
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Killing the driver alone would leave its Chromium running.
        if self.port != 0 {
            let head = format!("DELETE {} HTTP/1.1\nHost: 127.0.0.1", self.session);
            request(self.port, &head, "");
        }
        drop(self.driver.kill().and_then(|()| self.driver.wait()));
    }
}
