/* Of graphs and captures, only what can break one: they hold no work. */
#include <stdio.h>
#include <stdlib.h>

#include "stream.h"

struct CUgraph_st {
	unsigned number;
};

/* One at a time. */
static struct {
	CUstream stream;
	CUgraph graph;
	bool invalidated;
} capture;

static CUgraph new_graph(void)
{
	static unsigned last_number;
	CUgraph graph = zeroed(sizeof(*graph));

	graph->number = ++last_number;
	return graph;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
	ENTER(NEEDS_INIT);
	*graph = new_graph();
	return CUDA_SUCCESS;
}

CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
			     size_t count)
{
	ENTER(NEEDS_INIT);
	*node = (CUgraphNode)graph;
	return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
	ENTER(NEEDS_INIT);
	free(graph);
	return CUDA_SUCCESS;
}

CUresult cuGraphDebugDotPrint(CUgraph graph, const char *path, unsigned flags)
{
	ENTER(NEEDS_INIT);
	FILE *file = fopen(path, "we");

	if (!file)
		return CUDA_ERROR_OPERATING_SYSTEM;
	fprintf(file, "digraph dot {\nsubgraph cluster_%u {\nlabel=\"graph_%u\"\n}\n}\n",
		graph->number, graph->number);
	fclose(file);
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
	ENTER_STREAM(stream);
	if (capture.stream || stream->is_default)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	capture.stream = stream;
	capture.graph = new_graph();
	capture.invalidated = false;
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	ENTER_STREAM(stream);
	if (capture.stream != stream)
		return CUDA_ERROR_ILLEGAL_STATE;
	capture.stream = NULL;
	*graph = capture.invalidated ? NULL : capture.graph;
	if (*graph)
		return CUDA_SUCCESS;
	free(capture.graph);
	return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult capture_forbids(CUcontext context)
{
	if (!capture.stream || capture.stream->context != context)
		return CUDA_SUCCESS;
	capture.invalidated = true;
	return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}
