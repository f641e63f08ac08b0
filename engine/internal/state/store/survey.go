package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"

	bolt "go.etcd.io/bbolt"
)

// The layout of a bbolt file, version 2.
const (
	pageHeader   = 16 // ID, kind, count, and the number of further pages
	elementSize  = 16
	bucketHeader = 16 // the root page, or 0 if that follows in line
	metaSize     = 64

	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10

	// longFreelist, as a count, says that the first element holds the real one.
	longFreelist = 0xFFFF

	// maxDepth is far more than a tree of any size has.
	maxDepth = 64
)

var native = binary.NativeEndian

// survey is what a walk of the whole file finds. bbolt trusts its pages, and on a bad
// one it may loop, overflow the stack or allocate without end, which no recover
// catches. Its own check does the same, so this walk checks every bound first.
type survey struct {
	records, spares tree

	// fault is nil if bbolt can be trusted with the file.
	fault error
}

// tree is the part of a bucket that could be read. With no fault, that is all of it.
type tree struct {
	entries []Change
	fault   error
}

// whole reports whether at least one copy of every record was found.
func (s survey) whole() bool { return s.records.fault == nil || s.spares.fault == nil }

type walker struct {
	file     []byte
	pageSize uint64
	pages    uint64 // how many the file should have
	seen     map[uint64]bool
}

func surveyFile(file []byte, pageSize int) survey {
	w := walker{file: file, pageSize: uint64(pageSize), seen: map[uint64]bool{}}
	meta := w.newestMeta()
	if meta == nil {
		return ruined(errors.New("both of its first pages are garbled"))
	}
	root, freelist, commit := native.Uint64(meta[16:]), native.Uint64(meta[32:]), native.Uint64(meta[48:])
	w.pages = native.Uint64(meta[40:])

	var top tree
	if w.walk(&top, root, true, 0); top.fault != nil {
		return ruined(top.fault)
	}
	var s survey
	if commit > 1 { // a file begins with two commits, and no bucket
		s.records, s.spares = w.bucket(top, bucket), w.bucket(top, spares)
	}
	s.fault = cmp.Or(s.records.fault, s.spares.fault, w.checkFreelist(freelist))
	return s
}

func ruined(fault error) survey { return survey{tree{fault: fault}, tree{fault: fault}, fault} }

// newestMeta picks the one of the two first pages that bbolt would.
func (w *walker) newestMeta() (newest []byte) {
	for id := range uint64(2) {
		meta, ok := cut(w.file, id*w.pageSize+pageHeader, metaSize)
		if !ok {
			continue
		}
		sum := fnv.New64a()
		sum.Write(meta[:56])
		if sum.Sum64() == native.Uint64(meta[56:]) && (newest == nil || native.Uint64(meta[48:]) > native.Uint64(newest[48:])) {
			newest = meta
		}
	}
	return newest
}

func cut(b []byte, from, length uint64) ([]byte, bool) {
	if from > uint64(len(b)) || length > uint64(len(b))-from {
		return nil, false
	}
	return b[from : from+length], true
}

func garbled(id uint64) error { return fmt.Errorf("page %d is garbled", id) }

// page returns a page with those that it runs on into. Each may be asked for once.
func (w *walker) page(id uint64) ([]byte, error) {
	if id < 2 || id >= w.pages {
		return nil, fmt.Errorf("it has no page %d", id)
	}
	page, ok := cut(w.file, id*w.pageSize, w.pageSize)
	if !ok {
		return nil, w.cutShort()
	}
	count := uint64(native.Uint32(page[12:])) + 1
	if native.Uint64(page) != id || count > w.pages-id {
		return nil, garbled(id)
	}
	if page, ok = cut(w.file, id*w.pageSize, count*w.pageSize); !ok {
		return nil, w.cutShort()
	}
	for i := range count {
		if w.seen[id+i] {
			return nil, garbled(id)
		}
		w.seen[id+i] = true
	}
	return page, nil
}

func (w *walker) cutShort() error {
	return fmt.Errorf("it is cut short, at %d of %d bytes", len(w.file), w.pages*w.pageSize)
}

func (w *walker) bucket(top tree, name []byte) (t tree) {
	for _, e := range top.entries {
		if e.Key != string(name) || len(e.Value) < bucketHeader {
			continue
		}
		if root := native.Uint64(e.Value); root != 0 {
			w.walk(&t, root, false, 0)
		} else if !t.readLeaf(e.Value[bucketHeader:], false) {
			t.fault = fmt.Errorf("its %s are garbled", name)
		}
		if len(t.entries) > 0 || t.fault != nil {
			return t
		}
	}
	return tree{fault: fmt.Errorf("its %s are missing", name)}
}

// walk adds what is below a page to t, and goes on past a fault.
func (w *walker) walk(t *tree, id uint64, ofBuckets bool, depth int) {
	page, err := w.page(id)
	if err != nil {
		t.fault = cmp.Or(t.fault, err)
		return
	}
	var sound bool
	if native.Uint16(page[8:]) == branchPage {
		sound = depth < maxDepth && w.readBranch(t, page, ofBuckets, depth)
	} else {
		sound = t.readLeaf(page, ofBuckets)
	}
	if !sound {
		t.fault = cmp.Or(t.fault, garbled(id))
	}
}

func (w *walker) readBranch(t *tree, page []byte, ofBuckets bool, depth int) bool {
	count := uint64(native.Uint16(page[10:]))
	sound, next := count > 0, pageHeader+count*elementSize
	for i := range count {
		at := pageHeader + i*elementSize
		element, ok := cut(page, at, elementSize)
		if !ok {
			return false
		}
		from, first := at+uint64(native.Uint32(element)), len(t.entries)
		key, ok := cut(page, from, uint64(native.Uint32(element[4:])))
		w.walk(t, native.Uint64(element[8:]), ofBuckets, depth+1)
		// A write finds a page in its parent by its first key.
		sound = sound && ok && from == next && len(t.entries) > first && t.entries[first].Key == string(key)
		next += uint64(len(key))
	}
	return sound
}

func (t *tree) readLeaf(page []byte, ofBuckets bool) bool {
	if len(page) < pageHeader || native.Uint16(page[8:]) != leafPage {
		return false
	}
	var flags uint32
	if ofBuckets {
		flags = 1
	}
	count := uint64(native.Uint16(page[10:]))
	// Keys and values follow the elements with no gap, which gives a wrong count away.
	sound, next := true, pageHeader+count*elementSize
	for i := range count {
		at := pageHeader + i*elementSize
		element, ok := cut(page, at, elementSize)
		if !ok {
			return false
		}
		from, keySize := at+uint64(native.Uint32(element[4:])), uint64(native.Uint32(element[8:]))
		pair, ok := cut(page, from, keySize+uint64(native.Uint32(element[12:])))
		if !ok || from != next || keySize == 0 || keySize > bolt.MaxKeySize || native.Uint32(element) != flags {
			return false
		}
		next += uint64(len(pair))
		key := pair[:keySize]
		if n := len(t.entries); !ofBuckets && (bytes.IndexByte(key, 0) >= 0 || (n > 0 && t.entries[n-1].Key >= string(key))) {
			sound = false
			continue
		}
		t.entries = append(t.entries, Change{string(key), pair[keySize:]})
	}
	return sound
}

// checkFreelist comes last: every page that is not in use must be free, and no other.
func (w *walker) checkFreelist(id uint64) error {
	page, err := w.page(id)
	if err != nil {
		return err
	}
	count, list := uint64(native.Uint16(page[10:])), page[pageHeader:]
	if count == longFreelist {
		count, list = native.Uint64(list), list[8:]
	}
	if native.Uint16(page[8:]) != freelistPage || count > uint64(len(list))/8 || count+uint64(len(w.seen))+2 != w.pages {
		return garbled(id)
	}
	for i := range count {
		free := native.Uint64(list[8*i:])
		if free < 2 || free >= w.pages || w.seen[free] {
			return garbled(id)
		}
		w.seen[free] = true
	}
	return nil
}
