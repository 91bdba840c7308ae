package proxyprotocol

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/pires/go-proxyproto"
)

const (
	version1 = iota
	version2
	versionCount
)

const (
	maxLine   = 107 // of version 1, by the specification
	fixedPart = 16  // of version 2; it ends with the size of the rest
	maxHeader = fixedPart + 4096
)

var (
	signatures = [versionCount][]byte{[]byte("PROXY "), proxyproto.SIGV2}
	errTooLong = errors.New("it is too long")
)

// frame is what the first bytes of a connection say of a header.
type frame struct {
	signed  bool // they begin with a whole signature
	version int
	size    int // 0 until the whole header has come, and for one that is too long
}

// measure finds the header at the start of data. It is not decided while more bytes could change the answer.
func measure(data []byte) (f frame, decided bool) {
	for version, signature := range signatures {
		if bytes.HasPrefix(data, signature) {
			f = frame{signed: true, version: version}
		} else if bytes.HasPrefix(signature, data) {
			return frame{}, false
		}
	}
	switch {
	case !f.signed:
		return f, true
	case f.version == version1:
		f.size = bytes.IndexByte(data[:min(len(data), maxLine)], '\n') + 1
		return f, f.size > 0 || len(data) >= maxLine
	case len(data) < fixedPart:
		return f, false
	}
	size := fixedPart + int(binary.BigEndian.Uint16(data[fixedPart-2:]))
	if size <= min(len(data), maxHeader) {
		f.size = size
	}
	return f, f.size > 0 || size > maxHeader
}

// header is empty for a connection that the load balancer has made for itself.
type header struct {
	source, destination netip.AddrPort
	tlvs                []proxyproto.TLV
}

// parse reads a whole header.
func parse(wire []byte) (h header, err error) {
	read, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(wire), len(wire)))
	if err != nil || read.Command.IsLocal() {
		return header{}, err
	}
	var errs [3]error
	h.source, errs[0] = unicast(read.SourceAddr)
	h.destination, errs[1] = unicast(read.DestinationAddr)
	h.tlvs, errs[2] = read.TLVs()
	if err := errors.Join(errs[:]...); err != nil {
		return header{}, err
	}
	return h, nil
}

var broadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

func unicast(addr net.Addr) (netip.AddrPort, error) {
	if withIP, ok := addr.(interface{ AddrPort() netip.AddrPort }); ok {
		ip := withIP.AddrPort().Addr().Unmap()
		if ip.IsValid() && !ip.IsUnspecified() && !ip.IsMulticast() && ip != broadcast {
			return netip.AddrPortFrom(ip, withIP.AddrPort().Port()), nil
		}
	}
	return netip.AddrPort{}, fmt.Errorf("%q is not the IP address of one host", addr)
}
