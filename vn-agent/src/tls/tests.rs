//! The stream against tokio-rustls, through pipes that take a few bytes at a time.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustls::{ClientConfig, RootCertStore, ServerConfig, version};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{ClientSide, TlsStream, UpstreamSide, provider};

fn configs(tls13: bool, max_fragment_size: Option<usize>) -> (Arc<ServerConfig>, Arc<ClientConfig>) {
    let versions = [if tls13 { &version::TLS13 } else { &version::TLS12 }];
    let identity = rcgen::generate_simple_self_signed(["node".to_owned()]).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let server = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&versions).unwrap();
    let mut server =
        server.with_no_client_auth().with_single_cert(vec![identity.cert.into()], identity.signing_key.into()).unwrap();
    let client = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&versions).unwrap();
    let mut client = client.with_root_certificates(roots).with_no_client_auth();
    (server.max_fragment_size, client.max_fragment_size) = (max_fragment_size, max_fragment_size);
    (Arc::new(server), Arc::new(client))
}

/// Sends `text` and closes, while it reads what the peer sends.
async fn exchange(stream: impl AsyncRead + AsyncWrite, text: &[u8]) -> Vec<u8> {
    let ((mut reader, mut writer), mut received) = (tokio::io::split(stream), Vec::new());
    let send = async {
        writer.write_all(text).await?;
        writer.shutdown().await
    };
    tokio::try_join!(send, reader.read_to_end(&mut received)).unwrap();
    received
}

#[tokio::main(flavor = "current_thread")]
async fn both_sides_carry(text: &[u8], pipe: usize, (server, client): (Arc<ServerConfig>, Arc<ClientConfig>)) {
    let (ours, theirs) = duplex(pipe);
    let received = tokio::join!(
        async {
            exchange(TlsStream::handshake(ours, ClientSide::new(server.clone()).unwrap()).await.unwrap(), text).await
        },
        async {
            let connector = TlsConnector::from(client.clone());
            let mut stream = connector.connect("node".try_into().unwrap(), theirs).await.unwrap();
            // TLS 1.2 has no key update.
            let _ = stream.get_mut().1.refresh_traffic_keys();
            exchange(stream, text).await
        },
    );
    assert!(received.0 == text && received.1 == text);

    let ((ours, theirs), tls) = (duplex(pipe), UpstreamSide::new(client, "node".try_into().unwrap()).unwrap());
    let received =
        tokio::join!(async { exchange(TlsStream::handshake(ours, tls).await.unwrap(), text).await }, async {
            exchange(TlsAcceptor::from(server).accept(theirs).await.unwrap(), text).await
        },);
    assert!(received.0 == text && received.1 == text);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn bytes_survive_short_reads_and_writes(
        length in 0..40_000usize,
        pipe in prop_oneof![7..100usize, 100..100_000usize],
        tls13: bool,
        fragment in prop::option::of(32..2000usize),
    ) {
        let text: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
        both_sides_carry(&text, pipe, configs(tls13, fragment));
    }
}

#[tokio::test]
async fn a_cut_or_forged_stream_is_an_error_for_good() {
    for ending in [&[][..], &[23, 3, 3, 0, 20, 1, 2], &[[23, 3, 3, 0, 20], [0; 5], [0; 5], [0; 5], [0; 5]].concat()] {
        let ((server, client), (ours, theirs)) = (configs(true, None), duplex(100_000));
        let theirs = TlsConnector::from(client).connect("node".try_into().unwrap(), theirs);
        let (mut ours, theirs) =
            tokio::try_join!(TlsStream::handshake(ours, ClientSide::new(server).unwrap()), theirs).unwrap();
        theirs.into_inner().0.write_all(ending).await.unwrap();
        assert!(ours.read(&mut [0]).await.is_err() && ours.read(&mut [0]).await.is_err());
    }
}
