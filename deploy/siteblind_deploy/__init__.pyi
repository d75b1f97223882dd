from .server.triton import local_triton as local_triton
