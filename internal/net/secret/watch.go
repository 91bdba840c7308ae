package secret

import (
	"os"
	"slices"
	"weak"

	"github.com/hearth/hearth/config"
)

// stamp is enough of a file to tell that it has changed. It is zero for one that is absent, or for a source that is no file.
type stamp struct{ size, modified int64 }

func (v *rotation) stamps() []stamp {
	stamps := make([]stamp, len(v.sources))
	for i, s := range v.sources {
		if s.data.GetFilename() == "" {
			continue
		}
		if info, err := os.Stat(s.data.GetFilename()); err == nil {
			stamps[i] = stamp{info.Size(), info.ModTime().UnixNano()}
		}
	}
	return stamps
}

// watch has files that change read without a handshake. A lack in them cuts connections, and no new one may ever come to find it.
func (v *rotating[T]) watch(r config.Report) {
	if v == nil || v.sources == nil {
		return
	}
	held := weak.Make(v)
	r.WatchFiles(func() (lack, inUse bool) {
		v := held.Value()
		if v == nil {
			return false, false
		}
		if !slices.Equal(v.stamps(), *v.seen.Load()) {
			v.recheck()
		}
		return v.lack.Load() != nil, true
	})
}
