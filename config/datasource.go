package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// ReadDataSource returns the contents of a source, which may have limit bytes at most. A file must be a regular one, so
// that the call does not wait for a writer. The result may be the source's own bytes, and must not be changed. Errors
// never quote the contents. That of a source past the limit is a lack.
func ReadDataSource(source *corev3.DataSource, limit int) ([]byte, error) {
	var data []byte
	switch spec := source.GetSpecifier().(type) {
	case *corev3.DataSource_InlineBytes:
		data = spec.InlineBytes
	case *corev3.DataSource_InlineString:
		data = []byte(spec.InlineString)
	case *corev3.DataSource_EnvironmentVariable:
		text, ok := os.LookupEnv(spec.EnvironmentVariable)
		if !ok {
			return nil, fmt.Errorf("environment variable %s is not set", sourceName(spec.EnvironmentVariable))
		}
		data = []byte(text)
	case *corev3.DataSource_Filename:
		var err error
		data, err = readRegularFile(spec.Filename, limit+1)
		if withName, ok := errors.AsType[*fs.PathError](err); ok {
			err = withName.Err
		}
		if err != nil {
			return nil, fmt.Errorf("file %s: %w", sourceName(spec.Filename), err)
		}
	default:
		return nil, errors.New("a value is required")
	}
	if len(data) > limit {
		return nil, OverLimit("longer than the limit of %d bytes", limit)
	}
	return data, nil
}

// DataSource is [ReadDataSource] for a field below r. If the source cannot be read, it rejects the resource.
func (r Report) DataSource(field string, source *corev3.DataSource, limit int) (data []byte, ok bool) {
	data, err := ReadDataSource(source, limit)
	r.Fail(field, err)
	return data, err == nil
}

// sourceName quotes the name of a file or variable, unless it looks like contents that were put in the wrong field.
func sourceName(name string) string {
	if strings.Contains(name, "-----") || strings.ContainsAny(name, "\n{") {
		return "[redacted]"
	}
	return strconv.Quote(name)
}

func readRegularFile(name string, most int) ([]byte, error) {
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // or a named pipe would wait for a writer
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	return io.ReadAll(io.LimitReader(file, int64(most)))
}
