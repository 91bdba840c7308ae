package extend

import (
	"bufio"
	"context"
	"fmt"
	"io"

	redisv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/health_checkers/redis/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/upstream/extension"
)

// RedisURL names [Redis] in a cluster's custom_health_check.
const RedisURL = "type.googleapis.com/envoy.extensions.health_checkers.redis.v3.Redis"

// Redis is a health check that sends PING. With a key it asks whether that exists, so that setting it takes the host out.
var Redis = upstream.Checker{
	// A field that is set, and that no rule lists, rejects the cluster.
	Fields: &config.Fields{Rules: []config.Rule{{Message: "envoy.extensions.health_checkers.redis.v3.Redis", Works: "key"}}},

	Build: func(x extension.Context, r config.Report) extension.Probe {
		settings := new(redisv3.Redis)
		r.Unpack(x.Config, settings)
		command, want := "PING\r\n", "+PONG\r\n"
		if key := settings.GetKey(); key != "" {
			command, want = fmt.Sprintf("*2\r\n$6\r\nEXISTS\r\n$%d\r\n%s\r\n", len(key), key), ":0\r\n"
		}
		return extension.Probe{Check: func(_ context.Context, target extension.Target) (extension.Verdict, error) {
			link, err := target.Connect() // with the cluster's TLS; Hearth closes it at the check's timeout
			if err != nil {
				return extension.Verdict{}, err
			}
			reply, err := exchange(link, bufio.NewReader(link), command)
			if err != nil || reply == want {
				return extension.Verdict{}, err
			}
			return extension.Verdict{Failure: fmt.Sprintf("Redis answered %q", reply)}, nil
		}}
	},
}

// exchange sends a command whose reply is one line, of at most the reader's size.
func exchange(w io.Writer, r *bufio.Reader, command string) (string, error) {
	if _, err := io.WriteString(w, command); err != nil {
		return "", err
	}
	line, err := r.ReadSlice('\n')
	return string(line), err
}
