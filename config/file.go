package config

import (
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/proto/protoyaml"
)

// ReadFile replaces m with the contents of a file, read as Hearth reads its own: as YAML or JSON, or as protobuf if the
// name ends in .pb or .pb_text. It returns the file's bytes, from which a caller can tell a change.
//
// An empty file, an unknown field and a file of more than 32 MiB are errors, which name the file and any line and field.
// In YAML and JSON, an Any whose type is not linked into the program becomes an xds.type.v3.TypedStruct.
func ReadFile(path string, m proto.Message) ([]byte, error) {
	data, err := protoyaml.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := protoyaml.Unmarshal(path, data, m); err != nil {
		return nil, err
	}
	return data, nil
}
