//! Opens a connection to an apiserver, and passes a client's hello on.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use vc_daemon::door;

/// The client waits for all that comes before the hello is sent, so whatever can come after it does.
pub async fn dial(address: SocketAddr, hello: &[u8], keepalive_timeout: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if let Err(error) = socket.connect(&address.into())
        && Errno::from_io_error(&error) != Some(Errno::INPROGRESS)
    {
        return Err(error);
    }
    // An apiserver on this node has answered already.
    let sent = match socket.send(hello) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
        outcome => outcome?,
    };
    door::tune(&socket, keepalive_timeout)?;
    let mut upstream = TcpStream::from_std(socket.into())?;
    upstream.write_all(&hello[sent..]).await?;
    Ok(upstream)
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::poll;
    use socket2::SockRef;
    use tokio::io::AsyncReadExt;
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    const HELLO: &[u8] = &[0x16; door::MAX_HELLO];
    const KEEPALIVE: Duration = Duration::from_secs(60);

    /// Linux drops SYNs to it until the connection in its backlog is accepted, so it is as slow as a far one.
    async fn busy_listener() -> (TcpListener, TcpStream) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(0).unwrap();
        let waiting = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (listener, waiting)
    }

    #[tokio::test]
    async fn the_hello_waits_for_a_late_handshake() {
        let (listener, _waiting) = busy_listener().await;
        let mut dialling = pin!(dial(listener.local_addr().unwrap(), HELLO, KEEPALIVE));
        assert!(poll!(&mut dialling).is_pending());
        listener.accept().await.unwrap();

        let upstream = dialling.await.unwrap();
        assert!(upstream.nodelay().unwrap() && SockRef::from(&upstream).keepalive().unwrap());
        drop(upstream);
        let mut received = Vec::new();
        listener.accept().await.unwrap().0.read_to_end(&mut received).await.unwrap();
        assert!(received == HELLO);
    }

    #[tokio::test]
    async fn a_refusal_is_an_error_whether_it_comes_late_or_at_once() {
        let (listener, _waiting) = busy_listener().await;
        let address = listener.local_addr().unwrap();
        let mut dialling = pin!(dial(address, HELLO, KEEPALIVE));
        assert!(poll!(&mut dialling).is_pending());
        drop(listener);
        assert_eq!(dialling.await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
        assert_eq!(dial(address, HELLO, KEEPALIVE).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}
