//! A blocking TLS connection that carries an HTTP head and then SPDY.

use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;

use rustls::{ClientConnection, ServerConnection, StreamOwned};
use vc_harness::DEADLINE;
use vn_agent_protocol::spdy::{Decoder, Encoder, Frame};

/// rustls reads 4 KiB at a time, which would make this end the slowest.
pub struct Socket(BufReader<TcpStream>);

impl Socket {
    fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(DEADLINE))?;
        Ok(Self(BufReader::with_capacity(128 * 1024, socket)))
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(pieces)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Wire<C = ClientConnection> {
    pub tls: StreamOwned<C, Socket>,
    decoder: Decoder,
    encoder: Encoder,
}

impl Wire {
    pub(crate) fn client(connection: ClientConnection, socket: TcpStream) -> io::Result<Self> {
        Ok(Self::new(StreamOwned::new(connection, Socket::new(socket)?)))
    }
}

impl Wire<ServerConnection> {
    pub(crate) fn server(connection: ServerConnection, socket: TcpStream) -> io::Result<Self> {
        Ok(Self::new(StreamOwned::new(connection, Socket::new(socket)?)))
    }
}

impl<C> Wire<C>
where
    StreamOwned<C, Socket>: BufRead + Write,
{
    fn new(tls: StreamOwned<C, Socket>) -> Self {
        Self { tls, decoder: Decoder::default(), encoder: Encoder::default() }
    }

    pub fn socket(&self) -> &TcpStream {
        self.tls.sock.0.get_ref()
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.tls.write_all(bytes.as_ref())?;
        self.tls.flush()
    }

    pub fn read_head(&mut self) -> io::Result<String> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.tls.read_line(&mut head)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(head)
    }

    pub fn send(&mut self, frames: &[Frame]) -> io::Result<()> {
        let mut bytes = Vec::new();
        frames.iter().for_each(|frame| self.encoder.encode(frame, &mut bytes));
        self.write(bytes)
    }

    /// Waits for the next frame, or piece of one.
    pub fn receive<T>(&mut self, look: impl FnOnce(Frame) -> T) -> io::Result<T> {
        loop {
            let mut input = self.tls.fill_buf()?;
            let length = input.len();
            if length == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if let Some(frame) = self.decoder.next(&mut input).map_err(io::Error::other)? {
                let (seen, used) = (look(frame), length - input.len());
                self.tls.consume(used);
                return Ok(seen);
            }
            self.tls.consume(length);
        }
    }
}
