package e2e

import (
	"bytes"
	byteorder "encoding/binary"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

func TestFilesAreFinishedAsideAndArriveByOneRename(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", "identity {\nfile = true\n}\n"+
		vaultTemplate("secrets/copy", "signal", "{{ identity }}", `perms = "640"`))))
	s.start("run", "job.hcl")
	s.quiesce(theTask)
	watch, err := syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK)
	must.NoError(t, err)
	defer syscall.Close(watch)
	_, err = syscall.InotifyAddWatch(watch, s.taskPath(theTask, "secrets"),
		syscall.IN_CREATE|syscall.IN_DELETE|syscall.IN_MODIFY|syscall.IN_ATTRIB|syscall.IN_MOVE)
	must.NoError(t, err)

	s.do("rotate", "identity.default")
	s.awaitNote(theTask, "HUP", "")

	queue := make([]byte, 64<<10)
	n, err := syscall.Read(watch, queue)
	must.NoError(t, err)
	happened := map[string][]uint32{}
	for r := bytes.NewBuffer(queue[:n]); r.Len() > 0; {
		var event struct{ Watch, Mask, Cookie, Len uint32 }
		must.NoError(t, byteorder.Read(r, byteorder.NativeEndian, &event))
		name := string(bytes.TrimRight(r.Next(int(event.Len)), "\x00"))
		happened[name] = append(happened[name], event.Mask)
	}
	for _, name := range []string{"nomad_token", "copy"} {
		must.Eq(t, []uint32{syscall.IN_MOVED_TO}, happened[name], must.Sprint(name))
	}
}
