//! A session's connection towards its pod.

use std::io;
use std::task::{Context, Poll};

use tokio::io::AsyncWriteExt;

use crate::guest::GuestStream;
use crate::tls::{TlsStream, UpstreamSide};

/// [`TlsStream`] documents the methods.
pub enum PodSide {
    /// Or the super apiserver.
    Kubelet(TlsStream<UpstreamSide>),
    Guest(GuestStream),
}

impl PodSide {
    /// What the client is told when the connection breaks.
    pub fn loss(&self) -> &'static str {
        match self {
            Self::Kubelet(_) => "the connection to the kubelet was lost",
            Self::Guest(_) => "the connection to the Kata guest was lost",
        }
    }

    pub fn rehome(self) -> io::Result<Self> {
        match self {
            Self::Kubelet(stream) => stream.rehome().map(Self::Kubelet),
            Self::Guest(stream) => stream.rehome().map(Self::Guest),
        }
    }

    pub fn backlog(&self) -> usize {
        match self {
            Self::Kubelet(stream) => stream.backlog(),
            Self::Guest(stream) => stream.backlog(),
        }
    }

    pub fn poll_receive(&mut self, cx: &mut Context, sink: impl FnMut(&[u8])) -> Poll<io::Result<bool>> {
        match self {
            Self::Kubelet(stream) => stream.poll_receive(cx, sink),
            Self::Guest(stream) => stream.poll_receive(cx, sink),
        }
    }

    pub fn send(&mut self, cx: &mut Context, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Kubelet(stream) => stream.send(cx, bytes),
            Self::Guest(stream) => stream.send(cx, bytes),
        }
    }

    pub fn poll_drain(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Kubelet(stream) => stream.poll_drain(cx),
            Self::Guest(stream) => stream.poll_drain(cx),
        }
    }

    /// Reads to the end. Closing with unread bytes would reset the connection, and lose the end of the client's input.
    pub async fn finish(&mut self) -> io::Result<u64> {
        match self {
            Self::Kubelet(stream) => {
                stream.shutdown().await?;
                tokio::io::copy(&mut stream.socket, &mut tokio::io::sink()).await
            }
            Self::Guest(stream) => stream.finish().await,
        }
    }
}
