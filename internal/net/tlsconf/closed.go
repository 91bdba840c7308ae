package tlsconf

import "github.com/hearth/hearth/internal/net/secret"

// FileLack returns the lack for which files close the socket's validation context, or nil. It may read them.
func (d *Downstream) FileLack() error {
	if d == nil {
		return nil
	}
	return d.fileLack(d.holders)
}

// FileLack is [Downstream.FileLack] for a cluster's socket.
func (u *Upstream) FileLack() error {
	if !u.IsTLS() {
		return nil
	}
	return u.client.fileLack(u.holders)
}

func (c *common) fileLack(holders []secret.Holder) error {
	now, _ := c.credentials(holders) // which are empty while a secret is absent
	return now.validation.FileLack()
}
