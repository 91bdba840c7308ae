package sds

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/internal/net/secret"
)

const surveyInterval = time.Second

type user struct {
	secret.Dependents
	kind string // of its resources
}

// closing is what the manager keeps to end the connections of closed validation contexts.
type closing struct {
	mu        sync.Mutex
	users     []user
	surveying bool
	added     []fileCheck // since the survey last looked

	// These belong to the loop.
	distrusted []*secret.Holder // one for each validation context that has closed in this batch
	byFiles    warm.Posting
}

// AddUser has the connections of one kind of resource cut when their validation contexts close. It suits any goroutine.
func (m *Manager) AddUser(kind string, d secret.Dependents) {
	m.closing.mu.Lock()
	defer m.closing.mu.Unlock()
	m.closing.users = append(m.closing.users, user{d, kind})
}

func (c *closing) listUsers() []user {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.users
}

// distrust has connections cut when this batch ends. It goes by the secret's name and source, since the holders of a version
// that drains may get no updates.
func (m *Manager) distrust(closed *secret.Holder) {
	c := &m.closing
	if c.distrusted == nil {
		m.env.Loop.At(loop.Release, func() {
			for _, u := range c.listUsers() {
				u.Cut(c.isDistrusted)
			}
			c.distrusted = nil
		})
	}
	if !c.isDistrusted(closed) {
		c.distrusted = append(c.distrusted, closed)
	}
}

func (c *closing) isDistrusted(h *secret.Holder) bool {
	return slices.ContainsFunc(c.distrusted, func(closed *secret.Holder) bool {
		return closed.Name() == h.Name() && proto.Equal(closed.Source(), h.Source())
	})
}

// fileCheck looks at the files of one validation context.
type fileCheck = func() (lack, inUse bool)

// WatchFiles is [config.Env.WatchFiles]. While some files hold a lack, the connections of the validation contexts that they have
// closed are cut, and the operator is told. All checks share one goroutine, which ends when none is in use.
func (m *Manager) WatchFiles(check fileCheck) {
	c := &m.closing
	c.mu.Lock()
	idle := !c.surveying
	c.surveying, c.added = true, append(c.added, check)
	c.mu.Unlock()
	if idle {
		m.env.Loop.Go(m.survey)
	}
}

func (m *Manager) survey(ctx context.Context) {
	var checks []fileCheck
	for posted := false; backoff.Sleep(ctx, surveyInterval); {
		checks = m.closing.collect(checks)
		found := false
		checks = slices.DeleteFunc(checks, func(check fileCheck) bool {
			lack, inUse := check()
			found = found || lack
			return !inUse
		})
		if found || posted {
			posted = m.cutByFiles()
		}
		if len(checks) == 0 && !posted && m.closing.rest() {
			return
		}
	}
}

// cutByFiles reports whether it has found a resource with a closed validation context.
func (m *Manager) cutByFiles() bool {
	var notices []warm.Notice
	for _, u := range m.closing.listUsers() {
		for name, lack := range u.CutByFiles() {
			notices = append(notices, warm.Notice{
				Resource: initmgr.Key{Kind: u.kind, Name: name}, Closed: true, Part: "a validation context", Cause: lack.Error(),
			})
		}
	}
	m.env.Loop.Post(func() { m.env.Post(&m.closing.byFiles, notices) })
	return notices != nil
}

// collect appends the checks that have been added.
func (c *closing) collect(checks []fileCheck) []fileCheck {
	c.mu.Lock()
	defer c.mu.Unlock()
	checks, c.added = append(checks, c.added...), nil
	return checks
}

// rest notes that the survey has ended, and reports that, unless a check has just been added.
func (c *closing) rest() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.surveying = len(c.added) > 0
	return !c.surveying
}
