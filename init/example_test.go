package initmgr_test

import (
	"fmt"
	"time"

	initmgr "github.com/hearth/hearth/init"
)

// A cluster is replaced while it warms. Only the replacement can complete it.
func Example() {
	m, now := initmgr.New(), time.Now()
	settle := func() {
		for _, more := m.Next(now); more; {
			_, more = m.Next(now)
		}
		fmt.Println(m.Phase())
	}
	web := initmgr.Key{Kind: "cluster", Name: "web"}
	old := m.Add(web, initmgr.Secondary, 0, now)
	m.Start(0, now)
	replacement := m.Add(web, initmgr.Secondary, 0, now)

	m.Complete(old)
	settle()
	m.Complete(replacement)
	settle()
	// Output:
	// secondary clusters
	// ready
}
