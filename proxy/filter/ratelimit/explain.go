package ratelimit

import (
	"fmt"
	"strings"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/descriptor"
)

// explain goes as far as the question for the service.
func (l *limiter) explain(x *filter.Exchange) filter.Verdict {
	if !l.applies(x) {
		return filter.Verdict{Text: "does not apply"}
	}
	req, _ := l.describe(x, l.atStart)
	var asked []string
	for _, d := range req.GetDescriptors() {
		asked = append(asked, descriptor.Text(d))
	}
	if asked == nil {
		return filter.Verdict{Text: "has no descriptor to ask about"}
	}
	return filter.Untried(fmt.Sprintf("ask the rate limit service about %s in domain %q", strings.Join(asked, ", "), l.domain))(x)
}
