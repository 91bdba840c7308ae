package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/internal/launcher"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/server/csds"
	"github.com/hearth/hearth/server/hds"
	"github.com/hearth/hearth/server/profiles"
)

// skipFiltersVariable does what --skip-filter does, for a proxy whose launcher passes no flags of the operator's.
const skipFiltersVariable = "HEARTH_SKIP_FILTERS"

// Envoy's flags that mean nothing here.
const (
	inertSwitches = "cpuset-threads disable-hot-restart enable-core-dump enable-fine-grain-logging enable-mutex-tracing " +
		"ignore-unknown-dynamic-fields log-format-escaped log-stacktrace-single-entry reject-unknown-dynamic-fields " +
		"skip-deprecated-logs skip-hot-restart-on-no-parent skip-hot-restart-parent-stats use-dynamic-base-id"
	inertValues = "component-log-level disable-extensions drain-strategy file-flush-interval-msec file-flush-min-size-kb " +
		"local-address-ip-version log-format parent-shutdown-time-s restart-epoch socket-mode socket-path stats-tag"
)

type flags struct {
	configPath, configYAML, mode, logPath string
	baseIDPath                            string
	baseID                                uint
	hotRestartVersion                     bool
	node, cluster, zone                   string
	concurrency                           uint
	allowUnknown, version                 bool
	options                               server.Options
	inert                                 []string // those that were given
}

// parseFlags writes the usage text to help, if that is asked for.
func parseFlags(args []string, help io.Writer) (*flags, error) {
	f := &flags{options: server.Options{
		LogLevel: new(slog.LevelVar), Services: []server.Service{hds.Service(), csds.Service(), profiles.Service()},
	}}
	o := &f.options
	o.SkipFilters = strings.Fields(strings.ReplaceAll(os.Getenv(skipFiltersVariable), ",", " "))
	set := flag.NewFlagSet("hearth", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.StringVar(&f.configPath, "config-path", "", "the bootstrap `file`: YAML, JSON, .pb or .pb_text; also -c")
	set.StringVar(&f.configYAML, "config-yaml", "", "a bootstrap as `text`, laid over the file")
	set.StringVar(&f.mode, "mode", "serve", "serve; validate, to check the bootstrap and list what has no effect; or init_only, to load it and exit")
	set.StringVar(&f.node, "service-node", "", "the node's `id`")
	set.StringVar(&f.cluster, "service-cluster", "", "the node's `cluster`")
	set.StringVar(&f.zone, "service-zone", "", "the node's `zone`")
	set.StringVar(&o.AdminAddressPath, "admin-address-path", "", "write the admin address to this `file`")
	drainSeconds := set.Uint64("drain-time-s", 600, "how many `seconds` a draining connection may live on")
	set.UintVar(&f.concurrency, "concurrency", 0, "the `number` of threads that run Go code (default: all processors)")
	set.Func("log-level", "the `level`: trace, debug, info, warning, error, critical or off; also -l (default info)", func(name string) error {
		level, err := launcher.ParseLevel(name)
		o.LogLevel.Set(level)
		return err
	})
	set.StringVar(&f.logPath, "log-path", "", "log to this `file` in place of stderr")
	set.BoolVar(&f.allowUnknown, "allow-unknown-static-fields", false, "pass over fields of the bootstrap that Envoy's API lacks")
	set.BoolVar(&f.version, "version", false, "print the version")
	set.BoolVar(&f.hotRestartVersion, "hot-restart-version", false, `print "disabled"`)
	set.UintVar(&f.baseID, "base-id", 0, "the `number` for --base-id-path; processes share nothing by it")
	set.StringVar(&f.baseIDPath, "base-id-path", "", "write the value of --base-id to this `file`")
	set.DurationVar(&o.StartTimeout, "start-timeout", 0, "go ready after this long, with whatever has arrived (default: no cap)")
	set.DurationVar(&o.XDSMaxStreamAge, "xds-max-stream-age", 0, "reopen xDS streams after about this long (default: never)")
	set.StringVar(&o.XDSCacheDir, "xds-cache-dir", "", "keep the last accepted configuration in this `directory`, to start without the control plane")
	set.Func("skip-filter", "leave out the filter of this `name`, implemented or not, which opens what it guards; repeatable; also $"+skipFiltersVariable, func(name string) error {
		o.SkipFilters = append(o.SkipFilters, name)
		return nil
	})

	usage := flagList(set) // before the aliases and the inert flags are added
	set.Var(set.Lookup("config-path").Value, "c", "")
	set.Var(set.Lookup("log-level").Value, "l", "")
	set.Var(set.Lookup("allow-unknown-static-fields").Value, "allow-unknown-fields", "")
	for name := range strings.FieldsSeq(inertSwitches) {
		set.BoolFunc(name, "", f.noteInert(name))
	}
	for name := range strings.FieldsSeq(inertValues) {
		set.Func(name, "", f.noteInert(name))
	}

	switch err := set.Parse(splitAtSpace(args, set)); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(help, "Usage:\n  hearth -c FILE [flags]\n  hearth status --admin ADDRESS\n  hearth explain --admin ADDRESS [flags] URL\n  %s\n\nFlags:\n%s\nAccepted, with no effect: %s %s\n",
			recordUsage, usage, inertSwitches, inertValues)
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w; see hearth --help", err)
	case set.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q; see hearth --help", set.Arg(0))
	case !slices.Contains([]string{"serve", "validate", "init_only"}, f.mode):
		return nil, fmt.Errorf("--mode: %q is not serve, validate or init_only", f.mode)
	case o.StartTimeout < 0 || o.XDSMaxStreamAge < 0:
		return nil, errors.New("--start-timeout and --xds-max-stream-age cannot be negative")
	case *drainSeconds >= 1<<32 || f.concurrency > 1024:
		return nil, errors.New("--drain-time-s must fit 32 bits, and --concurrency be at most 1024")
	}
	o.NoOwnClusters = f.mode == "validate" // in service, such a route answers 503 and the others work
	o.DrainTime = cmp.Or(time.Duration(*drainSeconds)*time.Second, -1)
	return f, nil
}

// splitAtSpace reads one argument "--name value" as Envoy does. Kubernetes manifests, and Envoy Gateway's among them,
// write flags in that way.
func splitAtSpace(args []string, set *flag.FlagSet) []string {
	args = slices.Clone(args)
	for i := 0; i < len(args) && strings.HasPrefix(args[i], "-"); i++ {
		name, value, joined := strings.Cut(args[i], " ")
		f := set.Lookup(strings.TrimLeft(name, "-"))
		switch {
		case f == nil:
		case joined:
			args[i] = name + "=" + value
		case !isSwitch(f):
			i++ // its value, which stays whole
		}
	}
	return args
}

func isSwitch(f *flag.Flag) bool {
	value, ok := f.Value.(interface{ IsBoolFlag() bool })
	return ok && value.IsBoolFlag()
}

// flagList describes the flags, spelt with Envoy's two dashes.
func flagList(set *flag.FlagSet) string {
	var text strings.Builder
	defer set.SetOutput(set.Output())
	set.SetOutput(&text)
	set.PrintDefaults()
	return strings.ReplaceAll("\n"+text.String(), "\n  -", "\n  --")[1:]
}

func (f *flags) noteInert(name string) func(string) error {
	return func(string) error {
		f.inert = append(f.inert, "--"+name)
		return nil
	}
}

// bootstrap reads the file, lays the text over it, and applies the flags that describe the node.
func (f *flags) bootstrap(allowUnknown bool) (*server.Bootstrap, error) {
	if f.configPath == "" && f.configYAML == "" {
		return nil, errors.New("give a bootstrap with -c FILE or --config-yaml TEXT; see hearth --help")
	}
	boot := &server.Bootstrap{AllowUnknownFields: allowUnknown}
	var inFile, inText error
	if f.configPath != "" {
		inFile = boot.MergeFile(f.configPath)
	}
	if f.configYAML != "" {
		inText = boot.Merge("--config-yaml", []byte(f.configYAML))
	}
	if err := errors.Join(inFile, inText); err != nil {
		return nil, err
	}
	node := cmp.Or(boot.Config.GetNode(), new(corev3.Node))
	node.Id, node.Cluster = cmp.Or(f.node, node.GetId()), cmp.Or(f.cluster, node.GetCluster())
	if f.zone != "" {
		node.Locality = cmp.Or(node.GetLocality(), new(corev3.Locality))
		node.Locality.Zone = f.zone
	}
	boot.Config.Node = node
	return boot, nil
}
