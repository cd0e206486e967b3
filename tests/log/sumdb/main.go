// Checks a log with Go's sumdb packages. It reads the log as JSON, and fails at the first thing that they refuse.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type proof struct {
	Of, Size int64
	Hashes   []tlog.Hash
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	var given struct {
		Key                    string
		Entries, Checkpoints   []string
		Inclusion, Consistency []proof
	}
	check(json.NewDecoder(os.Stdin).Decode(&given))

	var stored []tlog.Hash
	read := tlog.HashReaderFunc(func(indexes []int64) (found []tlog.Hash, _ error) {
		for _, index := range indexes {
			found = append(found, stored[index])
		}
		return found, nil
	})
	for position, entry := range given.Entries {
		stored = append(stored, must(tlog.StoredHashes(int64(position), []byte(entry), read))...)
	}
	root := func(size int64) tlog.Hash { return must(tlog.TreeHash(size, read)) }

	key := must(note.NewVerifier(given.Key))
	for _, checkpoint := range given.Checkpoints {
		text := must(note.Open([]byte(checkpoint), note.VerifierList(key))).Text
		var size int64
		must(fmt.Sscanf(text, key.Name()+"\n%d\n", &size))
		if text != fmt.Sprintf("%s\n%d\n%s\n", key.Name(), size, root(size)) {
			log.Fatal("the checkpoint has another root")
		}
	}
	for _, each := range given.Inclusion {
		leaf := tlog.RecordHash([]byte(given.Entries[each.Of]))
		check(tlog.CheckRecord(each.Hashes, each.Size, root(each.Size), each.Of, leaf))
	}
	for _, each := range given.Consistency {
		check(tlog.CheckTree(each.Hashes, each.Size, root(each.Size), each.Of, root(each.Of)))
	}
	fmt.Println(len(given.Checkpoints), len(given.Inclusion), len(given.Consistency))
}
