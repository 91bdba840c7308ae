package http2

import (
	"cmp"
	"container/list"
	"io"
	"math"
	"net"
	"sync"
	"time"

	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/net/tcp"
)

// What RFC 9113 fixes, or starts a connection with.
const (
	frameHeaderLen   = 9
	maxFrameLen      = 16 << 10 // the least that every peer takes; nothing larger is sent or accepted
	initialWindow    = 1<<16 - 1
	maxWindow        = 1<<31 - 1
	maxStreamID      = 1<<31 - 1
	initialTableSize = 4096
)

// past is a deadline that interrupts a call.
var past = time.Unix(1, 0)

// side is what differs between a server and a client. All but onHead and afterFrame are called with the lock held.
type side interface {
	// onHead handles a header block that is not trailers.
	onHead(b *block) *violation
	onGoAway(last uint32, code h2.ErrCode)
	// onMalformed retires the connection for a fault that has cost at most one stream.
	onMalformed(v *violation)
	// afterFrame follows each frame that is not DATA.
	afterFrame(h2.FrameType)
}

// conn is the core of both sides. A method is called with the lock held, unless its comment says otherwise.
type conn struct {
	socket  net.Conn
	wire    io.ReadWriter // the socket's bytes
	options *Options
	side    side
	server  bool
	framer  *h2.Framer // its reading half belongs to the reader, and its writing half to the lock
	count   func(read, written int)
	began   time.Time
	written chan struct{} // closed when the writer has written its last

	headTimeouts httpio.HeadTimeouts // a server's

	// The reader owns these.
	in       input
	block    block
	anyFrame bool // the peer's first frame has come

	// The reader owns these too. They are set while a request's head has arrived in part.
	headBegan time.Time
	headTimer *time.Timer

	mu      sync.Mutex
	streams map[uint32]*stream // those that are open or half-closed
	lastID  uint32             // of the latest stream that the client has opened
	// lastReset is the highest stream that this side has reset while the peer could still send on it. Frames for closed
	// streams up to it may have crossed a reset.
	lastReset uint32

	greeted      bool // the peer's first SETTINGS have come
	peerStreams  uint32
	peerWindow   int64 // for a new stream
	peerConnects bool  // it takes extended CONNECT
	roundTrip    time.Duration

	out        output
	flush      sync.Cond // wakes the writer
	noWriter   bool      // that has returned for lack of work, and the next batch starts another
	encoder    encoder
	sendWindow int64
	credits    uint64    // how often the peer has added to sendWindow
	wantWindow list.List // of *stream, waiting for sendWindow
	wantOutput list.List // of *stream, waiting for room in out

	arrived int64 // bytes of DATA that the peer has not been given back
	growth  int64 // what the windows of streams may still grow by, in sum

	fatalHead *httpio.Refusal // of the request whose head has ended the connection
	lateFault *violation      // is told to the peer when the last stream has ended

	flood     floodCounts
	keepalive keepalive

	retired  bool   // no stream will be added, and the connection ends with its last
	goAwayID uint32 // the last stream of the latest GOAWAY that this side has sent
	ending   bool   // every stream is closed, and nothing more is queued
	cause    error  // why it ends: nil, a *violation or a *lostError
}

// init needs no lock. It queues this side's greeting.
func (c *conn) init(socket net.Conn, o *Options, s side) {
	c.socket, c.wire, c.options, c.side = socket, tcp.Direct(socket), o, s
	c.began, c.written = time.Now(), make(chan struct{})
	c.streams = map[uint32]*stream{}
	c.peerStreams, c.peerWindow, c.sendWindow = maxStreamID, initialWindow, initialWindow
	c.growth, c.goAwayID = int64(o.connectionWindow), maxStreamID
	c.flush.L = &c.mu
	c.in.read = c.readSocket
	c.block.init(o, c.server)
	c.encoder.init(o.tableSize)
	c.framer = h2.NewFramer(&c.out, &c.in)
	c.framer.SetMaxReadFrameSize(maxFrameLen)

	if !c.server {
		c.out.append([]byte(h2.ClientPreface))
	}
	_ = c.framer.WriteSettings(o.settings(c.server)...)
	if more := o.connectionWindow - initialWindow; more > 0 {
		_ = c.framer.WriteWindowUpdate(0, more)
	}
	c.out.wanted = true
}

// run is the reader, and takes the lock itself. It returns the cause when the reader and the writer have both ended.
func (c *conn) run() error {
	c.mu.Lock()
	c.schedulePing()
	c.mu.Unlock()
	go c.writeLoop()

	err := c.readLoop()
	c.in.release()
	c.mu.Lock()
	if v, ok := err.(*violation); ok { //nolint:errorlint // never wrapped
		c.fail(v)
	} else {
		c.lose(err)
	}
	c.mu.Unlock()
	<-c.written

	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cause
}

// readSocket is called without the lock.
func (c *conn) readSocket(p []byte) (int, error) {
	n, err := c.wire.Read(p)
	if n > 0 && c.count != nil {
		c.count(n, 0)
	}
	if n > 0 && c.options.pingTimeout > 0 {
		c.keepalive.heard.Store(int64(time.Since(c.began)))
	}
	return n, err
}

// idle reports whether a stream has never been opened. There is no push, so that holds for all of the server's.
func (c *conn) idle(id uint32) bool { return id%2 == 0 || id > c.lastID }

// goAway never names a later stream than it has before.
func (c *conn) goAway(last uint32, code h2.ErrCode, debug string) {
	if !c.server {
		last = 0
	}
	c.goAwayID = min(c.goAwayID, last)
	_ = c.framer.WriteGoAway(c.goAwayID, code, []byte(debug))
	c.wakeWriter()
}

// retire ends the connection with its last stream.
func (c *conn) retire() {
	c.retired = true
	c.finishIfDone()
}

func (c *conn) finishIfDone() {
	if !c.retired || len(c.streams) > 0 || c.ending {
		return
	}
	if v := c.lateFault; v != nil {
		c.cause = v
		c.goAway(c.lastID, v.code, v.Reason)
	} else if !c.server {
		c.goAway(0, h2.ErrCodeNo, "")
	}
	if c.server {
		c.end(c.cause, cmp.Or(c.options.FlushTimeout, math.MaxInt64))
	} else {
		c.end(c.cause, tcp.GoodbyeTimeout)
	}
}

// failLate is fail for a fault that harms no other stream. Those that are under way end first, and none is added.
func (c *conn) failLate(v *violation) {
	c.lateFault = cmp.Or(c.lateFault, v)
	if len(c.streams) == 0 {
		c.retire()
	} else {
		c.side.onMalformed(v)
	}
}

// fail ends the connection for the peer's fault, and tells it so.
func (c *conn) fail(v *violation) {
	if !c.ending {
		c.goAway(c.lastID, v.code, v.Reason)
		c.end(v, tcp.GoodbyeTimeout)
	}
}

// lose ends a connection that can carry nothing more.
func (c *conn) lose(err error) {
	if !c.ending {
		c.out.drop()
		c.end(&lostError{err}, 0)
	}
}

// end aborts every stream, and gives the writer so long for what is queued. The writer then interrupts the reader.
func (c *conn) end(cause error, flush time.Duration) {
	c.ending, c.retired, c.cause = true, true, cause
	for _, s := range c.streams {
		if cause == nil {
			s.abort(errClosed)
		} else {
			s.abort(cause)
		}
	}
	c.keepalive.stop()
	_ = c.socket.SetWriteDeadline(time.Now().Add(flush))
	c.wakeWriter()
}
