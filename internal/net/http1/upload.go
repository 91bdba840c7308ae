package http1

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// continueTimeout is how long a body waits for 100 Continue, which a server need not send.
	continueTimeout = time.Second
	// lastWrite is how long a request's body may take to end after its response has, for the connection to be used again.
	lastWrite = 50 * time.Millisecond
)

var errUnwanted = errors.New("the server does not want the request's body")

// upload is a request's body, which a goroutine of its own writes. A nil one stands for no body.
type upload struct {
	io.ReadCloser
	done    chan struct{} // closed when that goroutine has written all that it will
	verdict chan bool     // whether to send the body; nil unless the request expects 100 Continue
	trace   *httptrace.ClientTrace

	// The writer owns the rest.
	begun bool
	err   error // why Read has failed, which [http.Request.Write] hides from errors.Is
}

func newUpload(req *http.Request) *upload {
	if req.Body == nil || req.Body == http.NoBody {
		return nil
	}
	u := &upload{ReadCloser: req.Body, done: make(chan struct{})}
	if httpguts.HeaderValuesContainsToken(req.Header["Expect"], "100-continue") {
		u.verdict, u.trace = make(chan bool, 1), httptrace.ContextClientTrace(req.Context())
	}
	return u
}

func (u *upload) expectsContinue() bool { return u != nil && u.verdict != nil }

// decide lets a body that waits for 100 Continue go, or never. Only the first call counts.
func (u *upload) decide(send bool) {
	if u.expectsContinue() {
		select {
		case u.verdict <- send:
		default:
		}
	}
}

func (u *upload) Read(p []byte) (int, error) {
	if !u.begun && u.expectsContinue() && !u.awaitVerdict() {
		u.err = errUnwanted
	}
	if u.begun = true; u.err != nil {
		return 0, u.err
	}
	n, err := u.ReadCloser.Read(p)
	if err != io.EOF {
		u.err = err
	}
	return n, err
}

func (u *upload) awaitVerdict() bool {
	if u.trace != nil && u.trace.Wait100Continue != nil {
		u.trace.Wait100Continue()
	}
	select {
	case send := <-u.verdict:
		return send
	case <-time.After(continueTimeout):
		return true
	}
}

// endsSoon gives the writer a moment to finish: a server that has read everything can be quicker than it.
func (u *upload) endsSoon() bool {
	if u == nil {
		return true
	}
	select {
	case <-u.done:
		return true
	default:
	}
	select {
	case <-u.done:
		return true
	case <-time.After(lastWrite):
		return false
	}
}
