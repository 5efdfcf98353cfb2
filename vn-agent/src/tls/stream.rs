//! A TLS connection that owns no buffer while it is quiet. It reads and writes many records per system call, through
//! buffers that belong to the thread; tokio-rustls reads 4 KiB at a time and keeps that much per connection.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use rustls::CommonState;
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncryptError, UnbufferedConnectionCommon, UnbufferedStatus, WriteTraffic,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

/// The most that one system call reads, and so about the most that a stalled reader leaves waiting here.
const BATCH: usize = 128 * 1024;
/// The longest handshake message, and a record more.
const MAX_INCOMPLETE: usize = 82 * 1024;

thread_local! {
    static INCOMING: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static OUTGOING: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// The agent's end of a connection from a tenant's apiserver.
pub type ClientSide = UnbufferedServerConnection;
/// The agent's end of a connection to the kubelet or the super apiserver.
pub type UpstreamSide = UnbufferedClientConnection;

/// rustls has the same method on both ends, but no trait for it.
pub trait Side: Deref<Target = UnbufferedConnectionCommon<Self::Data>> + Unpin + 'static {
    type Data;

    fn process<'c, 'i>(&'c mut self, records: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;
}

impl Side for ClientSide {
    type Data = ServerConnectionData;

    fn process<'c, 'i>(&'c mut self, records: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(records)
    }
}

impl Side for UpstreamSide {
    type Data = ClientConnectionData;

    fn process<'c, 'i>(&'c mut self, records: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(records)
    }
}

pub struct TlsStream<C, S = TcpStream> {
    pub socket: S,
    tls: Box<C>,
    /// Received bytes that make no whole record or handshake message yet.
    incomplete: Vec<u8>,
    /// Plaintext that nobody has taken yet.
    unread: Bytes,
    /// Records that the socket has not taken yet.
    unsent: Vec<u8>,
    /// How many of the next bytes to write have been sent in another form.
    superseded: usize,
    peer_closed: bool,
    closing: bool,
    /// rustls must not be given records again after it has refused one.
    failed: bool,
}

impl<C: Side> TlsStream<C> {
    /// Takes the connection back from hyper, with whatever hyper read beyond the HTTP head.
    pub fn from_upgraded(upgraded: Upgraded) -> io::Result<Self> {
        let parts = upgraded.downcast::<TokioIo<Self>>().map_err(|_| io::Error::other("not a TLS connection"))?;
        let mut stream = parts.io.into_inner();
        stream.unread = [parts.read_buf, stream.unread].concat().into();
        Ok(stream)
    }

    /// Moves the socket to the calling thread's runtime.
    pub fn rehome(self) -> io::Result<Self> {
        Ok(Self { socket: TcpStream::from_std(self.socket.into_std()?)?, ..self })
    }
}

impl<C: Side, S: AsyncRead + AsyncWrite + Unpin> TlsStream<C, S> {
    pub async fn handshake(socket: S, tls: C) -> io::Result<Self> {
        let (incomplete, unread, unsent, peer_closed, closing, failed) = Default::default();
        let mut stream = Self {
            socket,
            tls: Box::new(tls),
            incomplete,
            unread,
            unsent,
            superseded: 0,
            peer_closed,
            closing,
            failed,
        };
        stream.open_records(&mut [], &mut |_| {})?;
        while stream.tls.is_handshaking() {
            stream.flush().await?;
            if let Err(error) = poll_fn(|cx| stream.poll_fill(cx)).await {
                // The alert tells the peer why, if it is still there.
                let _ = stream.flush().await;
                return Err(error);
            }
            if stream.peer_closed && stream.tls.is_handshaking() {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        stream.flush().await?;
        Ok(stream)
    }

    pub fn state(&self) -> &CommonState {
        &self.tls
    }

    /// Has the next read start with these bytes.
    pub fn put_back(&mut self, plaintext: &[u8]) {
        self.unread = [plaintext, &self.unread].concat().into();
    }

    /// Drops this many of the bytes that are written next.
    pub fn skip_writing(&mut self, count: usize) {
        self.superseded = count;
    }

    /// Bytes that wait for the peer to read.
    pub fn backlog(&self) -> usize {
        self.unsent.len()
    }

    /// Reads once, and hands each record's plaintext to `sink`. `false` means that the peer has closed in good order.
    pub fn poll_receive(&mut self, cx: &mut Context, mut sink: impl FnMut(&[u8])) -> Poll<io::Result<bool>> {
        if !self.unread.is_empty() {
            sink(&std::mem::take(&mut self.unread));
            return Poll::Ready(Ok(true));
        }
        if self.failed {
            return Poll::Ready(Err(ErrorKind::InvalidData.into()));
        }
        if self.peer_closed {
            return Poll::Ready(Ok(false));
        }
        INCOMING.with_borrow_mut(|buffer| {
            let kept = self.incomplete.len();
            buffer.resize(MAX_INCOMPLETE + BATCH, 0);
            let mut fresh = ReadBuf::new(&mut buffer[kept..kept + BATCH]);
            ready!(Pin::new(&mut self.socket).poll_read(cx, &mut fresh))?;
            let filled = kept + fresh.filled().len();
            if filled == kept {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
            buffer[..kept].copy_from_slice(&self.incomplete);
            Poll::Ready(self.open_records(&mut buffer[..filled], &mut sink).map(|()| true))
        })
    }

    fn poll_fill(&mut self, cx: &mut Context) -> Poll<io::Result<bool>> {
        let mut plaintext = Vec::new();
        let received = self.poll_receive(cx, |piece| plaintext.extend_from_slice(piece));
        self.unread = plaintext.into();
        received
    }

    fn open_records(&mut self, mut records: &mut [u8], sink: &mut impl FnMut(&[u8])) -> io::Result<()> {
        let mut failure = None;
        // After a failure, only its alert is left to fetch.
        while failure.is_none() || self.tls.wants_write() {
            let UnbufferedStatus { discard, state } = self.tls.process(records);
            let mut exhausted = false;
            match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(record) = traffic.next_record() {
                        sink(record.map_err(io::Error::other)?.payload);
                    }
                }
                Ok(ConnectionState::EncodeTlsData(mut message)) => {
                    if let Err(EncodeError::InsufficientSize(size)) = message.encode(&mut []) {
                        let start = self.unsent.len();
                        self.unsent.resize(start + size.required_size, 0);
                        message.encode(&mut self.unsent[start..]).map_err(io::Error::other)?;
                    }
                }
                Ok(ConnectionState::TransmitTlsData(queued)) => queued.done(),
                Ok(ConnectionState::PeerClosed) => self.peer_closed = true,
                Ok(_) => exhausted = true,
                Err(error) => failure = Some(error),
            }
            records = &mut records[discard..];
            if exhausted {
                break;
            }
        }
        self.incomplete = Vec::new();
        match failure {
            Some(error) => Err(self.fail(error)),
            None if self.peer_closed => Ok(()),
            None if records.len() > MAX_INCOMPLETE => Err(self.fail("the TLS handshake is too long")),
            None => {
                self.incomplete = records.to_vec();
                Ok(())
            }
        }
    }

    fn fail(&mut self, error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
        self.failed = true;
        io::Error::new(ErrorKind::InvalidData, error)
    }

    /// Takes all of `plaintext`. What the socket has no room for becomes backlog.
    pub fn send(&mut self, cx: &mut Context, plaintext: &[u8]) -> io::Result<()> {
        // Framing makes a batch a little longer than what was read.
        plaintext
            .chunks(2 * BATCH)
            .try_for_each(|batch| self.seal(cx, |traffic, buffer| traffic.encrypt(batch, buffer)))
    }

    fn seal(
        &mut self,
        cx: &mut Context,
        seal: impl Fn(&mut WriteTraffic<C::Data>, &mut [u8]) -> Result<usize, EncryptError>,
    ) -> io::Result<()> {
        if self.failed {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let Ok(ConnectionState::WriteTraffic(mut traffic)) = self.tls.process(&mut self.incomplete).state else {
            return Err(ErrorKind::BrokenPipe.into());
        };
        OUTGOING.with_borrow_mut(|buffer| {
            let mut sealed = seal(&mut traffic, buffer);
            if let Err(EncryptError::InsufficientSize(size)) = sealed {
                buffer.resize(size.required_size, 0);
                sealed = seal(&mut traffic, buffer);
            }
            let mut records = &buffer[..sealed.map_err(io::Error::other)?];
            if self.unsent.is_empty()
                && let Poll::Ready(written) = Pin::new(&mut self.socket).poll_write(cx, records)
            {
                records.advance(written?);
            }
            self.unsent.extend_from_slice(records);
            Ok(())
        })
    }

    /// Sends the backlog. An error drops it.
    pub fn poll_drain(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.unsent)) {
                Ok(written) if written > 0 => drop(self.unsent.drain(..written)),
                failed => {
                    self.unsent = Vec::new();
                    return Poll::Ready(Err(failed.err().unwrap_or(ErrorKind::WriteZero.into())));
                }
            }
        }
        self.unsent = Vec::new();
        Poll::Ready(Ok(()))
    }
}

impl<C: Side, S: AsyncRead + AsyncWrite + Unpin> AsyncRead for TlsStream<C, S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        while self.unread.is_empty() && ready!(self.poll_fill(cx))? {}
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl<C: Side, S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for TlsStream<C, S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, plaintext: &[u8]) -> Poll<io::Result<usize>> {
        if self.superseded > 0 {
            let skipped = self.superseded.min(plaintext.len());
            self.superseded -= skipped;
            return Poll::Ready(Ok(skipped));
        }
        ready!(self.poll_drain(cx))?;
        let length = plaintext.len().min(BATCH);
        Poll::Ready(self.send(cx, &plaintext[..length]).map(|()| length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll_drain(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.closing, true) {
            self.seal(cx, |traffic, buffer| traffic.queue_close_notify(buffer))?;
        }
        ready!(self.poll_drain(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
