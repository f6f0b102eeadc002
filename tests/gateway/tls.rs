//! TLS on both listeners and to upstreams, and HTTP/2.

use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::support::*;

fn with_tls() -> (App, rustls::ClientConfig) {
    let app = App::new().set(
        "tls",
        json!({ "cert_file": "cert.pem", "key_file": "key.pem" }),
    );
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    app.write("config/cert.pem", made.cert.pem());
    app.write("config/key.pem", made.signing_key.serialize_pem());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    (
        app.start(),
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth(),
    )
}

async fn refund_over_http2(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Json {
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
            .await
            .unwrap();
    tokio::spawn(connection);
    let request = hyper::Request::post("https://gateway/shop/refunds")
        .header("x-api-key", token("bot"))
        .header("content-type", "application/json");
    let reply = sender
        .send_request(
            request
                .body(Full::new(&br#"{"order_id":"o-1","amount":5}"#[..]))
                .unwrap(),
        )
        .await
        .unwrap();
    serde_json::from_slice(&reply.collect().await.unwrap().to_bytes()).unwrap()
}

#[test]
fn http2_works_with_and_without_tls() {
    let ((secure, mut client), plain) = (with_tls(), App::running());
    client.alpn_protocols = vec![b"h2".into()];
    block_on(async {
        let connect = |app: &App| tokio::net::TcpStream::connect(app.server().agents.clone());
        assert_eq!(
            refund_over_http2(connect(&plain).await.unwrap()).await["id"],
            "re-1"
        );
        let stream = tokio_rustls::TlsConnector::from(Arc::new(client)).connect(
            "127.0.0.1".try_into().unwrap(),
            connect(&secure).await.unwrap(),
        );
        assert_eq!(refund_over_http2(stream.await.unwrap()).await["id"], "re-1");
    });
    let mut list = secure.command("calls list");
    list.env(
        "TILLKEEPER_URL",
        format!("https://{}", secure.server().control),
    )
    .env("TILLKEEPER_TOKEN", token("ops"));
    Output::of(&mut list, "").fails("certificate");
    assert_has(
        &Output::of(list.env("TILLKEEPER_CA_FILE", "config/cert.pem"), "").ok(),
        "succeeded",
    );
}

#[test]
fn an_upstreams_certificate_must_be_trusted() {
    // A second gateway stands in for an upstream that speaks TLS.
    let (inner, _) = with_tls();
    let policy = "tools: { pay: { upstream: inner, route: POST /refunds, args: { additionalProperties: true } } }\nrules: [{ name: pays, for: pay, effect: allow }]";
    let upstream = json!({ "url": format!("https://{}/shop", inner.server().agents), "auth": { "bearer": "inner-key" } });
    let app = App::new().set("upstreams.inner", upstream).with(policy);
    app.secret("inner-key", &token("bot"));
    let mut app = app.start();
    let pay = app
        .agent("POST /inner/refunds")
        .json(json!({ "order_id": "o-1", "amount": 5 }));
    assert_eq!(
        pay.send().is(503, "unavailable").json["error"]["sent"],
        false
    );
    app.change(
        "upstreams.inner.ca_file",
        inner.path("config/cert.pem").to_str(),
    );
    app.reload();
    pay.send().ok();
    assert_eq!(inner.shop.count(), 1);

    // A root that is replaced stops being trusted, with no signal and no other change.
    let (other, _) = with_tls();
    let loads = || app.log().matches("loaded the configuration").count();
    let before = loads();
    inner.write("config/cert.pem", other.read("config/cert.pem"));
    until("the new root is loaded", || loads() > before);
    let again = app
        .agent("POST /inner/refunds")
        .json(json!({ "order_id": "o-2", "amount": 5 }));
    again.send().is(503, "unavailable");
    assert_eq!(inner.shop.count(), 1);
}

#[test]
fn a_renewed_certificate_is_taken_up_and_an_expired_one_is_refused() {
    let (mut app, _) = with_tls();
    let renew = |app: &App, year| {
        let (mut wanted, key) = (
            rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(),
            rcgen::KeyPair::generate().unwrap(),
        );
        wanted.not_after = rcgen::date_time_ymd(year, 1, 1);
        app.write("config/key.pem", key.serialize_pem());
        app.write("config/cert.pem", wanted.self_signed(&key).unwrap().pem());
    };
    renew(&app, 2099);
    let mut list = app.command("calls list");
    list.env(
        "TILLKEEPER_URL",
        format!("https://{}", app.server().control),
    )
    .env("TILLKEEPER_TOKEN", token("ops"));
    until("the new one is served", || {
        Output::of(list.env("TILLKEEPER_CA_FILE", "config/cert.pem"), "").status == 0
    });
    renew(&app, 2020);
    until("the old one stays", || {
        app.log().contains("expired at 2020")
    });
    app.kill();
    app.run("serve")
        .fails("expired at 2020-01-01T00:00:00.000Z; renew it");
}
