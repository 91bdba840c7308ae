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
	again     bool // a lack was found since the last survey began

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

// SurveyFiles looks for validation contexts that their files have closed, cuts their connections and tells the operator. It
// goes on in the background until none is left. It suits any goroutine.
func (m *Manager) SurveyFiles() {
	c := &m.closing
	c.mu.Lock()
	idle := !c.surveying
	c.surveying, c.again = true, true
	c.mu.Unlock()
	if idle {
		m.env.Loop.Go(m.survey)
	}
}

func (m *Manager) survey(ctx context.Context) {
	c := &m.closing
	for found := true; c.goOn(found); {
		var notices []warm.Notice
		for _, u := range c.listUsers() {
			for name, lack := range u.CutByFiles() {
				notices = append(notices, warm.Notice{
					Resource: initmgr.Key{Kind: u.kind, Name: name}, Closed: true, Part: "a validation context", Cause: lack.Error(),
				})
			}
		}
		found = notices != nil
		m.env.Loop.Post(func() { m.env.Post(&c.byFiles, notices) })
		select {
		case <-ctx.Done():
			return
		case <-time.After(surveyInterval):
		}
	}
}

// goOn says whether another survey is due, and otherwise notes that they have ended.
func (c *closing) goOn(found bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.surveying, c.again = found || c.again, false
	return c.surveying
}
