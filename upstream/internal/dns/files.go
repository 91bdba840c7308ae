package dns

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const maxFileSize = 64 << 20

// file is the parsed content of a file that may change. One that is missing or may not be read counts as empty.
type file[T any] struct {
	path  string
	parse func(text string) *T

	mu     sync.Mutex
	info   fs.FileInfo // of what was parsed
	parsed *T
}

func (f *file[T]) load() (*T, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, err := os.Stat(f.path)
	if err == nil && f.info != nil && os.SameFile(info, f.info) && info.ModTime().Equal(f.info.ModTime()) && info.Size() == f.info.Size() {
		return f.parsed, nil
	}
	var text string
	if err == nil {
		text, err = readFile(f.path)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
		return f.parse(""), nil
	case err != nil:
		return nil, err
	}
	f.info, f.parsed = info, f.parse(text)
	return f.parsed, nil
}

func readFile(path string) (string, error) {
	opened, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer opened.Close()
	text, err := io.ReadAll(io.LimitReader(opened, maxFileSize+1))
	if len(text) > maxFileSize {
		return "", fmt.Errorf("%s is larger than %d bytes", path, maxFileSize)
	}
	return string(text), err
}

// records yields the words of each line that has at least two, without comments.
func records(text string) iter.Seq2[string, []string] {
	return func(yield func(first string, rest []string) bool) {
		for line := range strings.Lines(text) {
			if comment := strings.IndexAny(line, "#;"); comment >= 0 {
				line = line[:comment]
			}
			if words := strings.Fields(line); len(words) > 1 && !yield(words[0], words[1:]) {
				return
			}
		}
	}
}

// hostsTable is a hosts file, by canonical name.
type hostsTable map[string][]netip.Addr

func parseHosts(text string) *hostsTable {
	table := hostsTable{}
	for address, names := range records(text) {
		addr, err := netip.ParseAddr(address)
		if err != nil {
			continue
		}
		for _, name := range names {
			name = canonical(name)
			table[name] = append(table[name], addr)
		}
	}
	return &table
}

func (t hostsTable) find(name string) []netip.Addr {
	var distinct []netip.Addr
	for _, addr := range t[canonical(name)] {
		if !slices.Contains(distinct, addr) {
			distinct = append(distinct, addr)
		}
	}
	if distinct == nil && isLocalhost(name) {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	}
	return distinct
}

// systemConfig is a resolv.conf.
type systemConfig struct {
	servers      []netip.AddrPort
	search       []string // full names
	ndots, tries int
	timeout      time.Duration
	rotate, tcp  bool
}

// parseResolvConf passes over what it does not know, and has the defaults and caps of resolv.conf(5). Like c-ares, it
// also takes a server with a port.
func parseResolvConf(text string) *systemConfig {
	c := &systemConfig{ndots: 1, tries: 2, timeout: 5 * time.Second}
	for keyword, values := range records(text) {
		switch keyword {
		case "nameserver":
			server, err := netip.ParseAddrPort(values[0])
			if ip, ipErr := netip.ParseAddr(values[0]); ipErr == nil {
				server, err = netip.AddrPortFrom(ip, defaultPort), nil
			}
			if err == nil && len(c.servers) < maxServers {
				c.servers = append(c.servers, server)
			}
		case "domain":
			c.setSearch(values[:1])
		case "search":
			c.setSearch(values)
		case "options":
			for _, option := range values {
				c.setOption(option)
			}
		}
	}
	return c
}

func (c *systemConfig) setSearch(domains []string) {
	c.search = nil
	for _, domain := range domains {
		if domain != "." {
			c.search = append(c.search, full(domain))
		}
	}
}

func (c *systemConfig) setOption(option string) {
	name, value, _ := strings.Cut(option, ":")
	n, err := strconv.Atoi(value)
	switch {
	case name == "rotate":
		c.rotate = true
	case name == "use-vc", name == "usevc", name == "tcp":
		c.tcp = true
	case err != nil:
	case name == "ndots":
		c.ndots = min(max(n, 0), 15)
	case name == "attempts":
		c.tries = min(max(n, 1), 5)
	case name == "timeout":
		c.timeout = time.Duration(min(max(n, 1), 30)) * time.Second
	}
}

// candidates lists the full names to try for a name, in order.
func (c *systemConfig) candidates(name string) []string {
	if isFull(name) {
		return []string{name}
	}
	var names []string
	for _, domain := range c.search {
		if validName(name + "." + domain) {
			names = append(names, name+"."+domain)
		}
	}
	if strings.Count(name, ".") >= c.ndots {
		return slices.Insert(names, 0, name+".")
	}
	return append(names, name+".")
}
