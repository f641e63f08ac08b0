package jobspec

// FilesIn returns the files of a folder that [Load] would read.
func FilesIn(folder string) []string {
	var paths []string
	for _, in := range expandOne(folder) {
		if in.inFolder {
			paths = append(paths, in.path)
		}
	}
	return paths
}
