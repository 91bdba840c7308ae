package secret

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/cryptobyte"
	tags "golang.org/x/crypto/cryptobyte/asn1"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The labels of PEM blocks. After the first of a list come those that OpenSSL reads in its place.
var (
	certificateLabels = []string{"CERTIFICATE", "TRUSTED CERTIFICATE", "X509 CERTIFICATE"}
	revocationLabels  = []string{"X509 CRL"}
)

// pemText undoes what Windows tools do to text. Files that were joined have a byte-order mark before each part.
func pemText(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // what fails to convert is not PEM
	return bytes.ReplaceAll(text, []byte("\uFEFF"), nil)
}

// blocks returns the PEM blocks that have one of the labels. None may be cut short.
func blocks(data []byte, labels []string) ([]*pem.Block, error) {
	text := pemText(data)
	var found []*pem.Block
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if slices.Contains(labels, block.Type) {
			found = append(found, block)
		}
	}
	begun := 0
	for _, label := range labels {
		begun += bytes.Count(text, []byte("-----BEGIN "+label+"-----"))
	}
	if begun > len(found) {
		return nil, fmt.Errorf("a PEM block of type %s is damaged: it is cut short or indented, or has lost a line break", labels[0])
	}
	return found, nil
}

// someBlocks is [blocks] where there must be one.
func someBlocks(data []byte, labels []string) ([]*pem.Block, error) {
	found, err := blocks(data, labels)
	if err != nil || found != nil {
		return found, err
	}
	return nil, fmt.Errorf("no PEM block of type %s%s", labels[0], formatHint(data))
}

// formatHint names what data seems to be in place of PEM.
func formatHint(data []byte) string {
	der := cryptobyte.String(data)
	switch {
	case der.SkipASN1(tags.SEQUENCE) && der.Empty():
		return ": this is DER or PKCS #12, which openssl can convert"
	case bytes.HasPrefix(data, []byte("LS0tLS1CRUdJT")):
		return ": this is PEM in base64, so decode it or give it as inline_bytes"
	}
	return ""
}

// certificateDER splits a block into its certificate and, for a TRUSTED CERTIFICATE, the trust settings that follow.
func certificateDER(block *pem.Block) (der, settings []byte) {
	rest := cryptobyte.String(block.Bytes)
	var first cryptobyte.String
	if block.Type != "TRUSTED CERTIFICATE" || !rest.ReadASN1Element(&first, tags.SEQUENCE) {
		return block.Bytes, nil
	}
	return first, rest
}

// keyError says why a key was refused, without quoting it.
func keyError(data []byte) error {
	text := pemText(data)
	switch {
	case bytes.Contains(text, []byte("ENCRYPTED")):
		return errors.New("the key is encrypted: decrypt it with openssl pkey")
	case !bytes.Contains(text, []byte("PRIVATE KEY-----")):
		return errors.New("no PEM block of type PRIVATE KEY" + formatHint(data))
	}
	return errors.New("the key is damaged, or is not that of the chain's first certificate")
}
