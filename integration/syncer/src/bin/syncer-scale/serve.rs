//! The stand-ins behind TLS and HTTP/2, as real apiservers are.

use std::sync::Arc;

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::PrivateKeyDer;
use stand_in_apiserver::World;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

pub async fn on_loopback(tasks: &mut JoinSet<()>) -> Result<Arc<World>> {
    let (listener, acceptor) = (TcpListener::bind("127.0.0.1:0").await?, acceptor()?);
    let world = World::new(&format!("https://{}", listener.local_addr()?));
    let served = world.clone();
    tasks.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(converse(served.clone(), acceptor.clone(), stream));
        }
    });
    Ok(world)
}

#[expect(deprecated, reason = "ring is the provider of the whole workspace")]
fn acceptor() -> Result<TlsAcceptor> {
    let own = rcgen::generate_simple_self_signed(["stand-in".to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let mut config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

async fn converse(world: Arc<World>, acceptor: TlsAcceptor, stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let answer = service_fn(move |request: Request<Incoming>| {
        let world = world.clone();
        async move {
            let (head, body) = request.into_parts();
            let (path, body) = (head.uri.path_and_query().map_or("", |it| it.as_str()), body.collect().await?);
            anyhow::Ok(world.answer(&head.method, path, &body.to_bytes()).await?)
        }
    });
    let stream = TokioIo::new(acceptor.accept(stream).await?);
    Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, answer).await?)
}
